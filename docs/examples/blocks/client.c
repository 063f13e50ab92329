#include "blocks.h"

static char block[kBlockBytes];

int main(int argc, char** argv) {
  librpc_channel* channel = NULL;
  check(librpc_channel_create(argc > 1 ? argv[1] : "127.0.0.1:31850", NULL, &channel));
  librpc_body* place = NULL;
  check(librpc_body_create(&(struct iovec){block, sizeof block}, 1, NULL, NULL, &place));

  for (unsigned char number = 3; number <= 4; ++number) {
    const librpc_call call = {.method = kRead,
                              .payload = &number,
                              .size = 1,
                              .timeout_ns = 10000000000,
                              .response_body = place};
    librpc_status* status = librpc_channel_call_and_wait(channel, &call, NULL);
    printf("Block %d: %s\n", number, status == NULL ? block : librpc_status_message(status));
    librpc_status_free(status);
  }
  librpc_body_free(place);
  librpc_channel_free(channel);
}
