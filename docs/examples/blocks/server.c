#include <poll.h>

#include "blocks.h"

static char disk[kBlockCount][kBlockBytes] = {"boot", "root", "home", "swap"};

static void read_block(void* context, librpc_request* request) {
  char (*blocks)[kBlockBytes] = context;
  size_t size = 0;
  const unsigned char* number = librpc_request_payload(request, &size);
  if (size != 1 || *number >= kBlockCount) {
    check(librpc_request_fail(request, LIBRPC_OUT_OF_RANGE, "there is no such block"));
    return;
  }
  librpc_body* block = NULL;
  check(librpc_body_create(&(struct iovec){blocks[*number], kBlockBytes}, 1, NULL, NULL, &block));
  check(librpc_request_respond(request, NULL, 0, block));
  librpc_body_free(block);
}

int main(int argc, char** argv) {
  librpc_endpoint* endpoint = NULL;
  check(librpc_endpoint_create(argc > 1 ? argv[1] : NULL, NULL, &endpoint));
  check(librpc_endpoint_serve(endpoint, &kRead,
                              &(librpc_handler){.run = read_block, .context = disk}));
  printf("Listening on %s\n", librpc_endpoint_address(endpoint));
  fflush(stdout);

  struct pollfd watched = {.events = POLLIN};
  check(librpc_endpoint_fd(endpoint, &watched.fd));
  for (;;) {
    int64_t timeout_ns = 0;
    check(librpc_endpoint_prepare_to_wait(endpoint, &timeout_ns));
    poll(&watched, 1, timeout_ns < 0 ? -1 : (int)((timeout_ns + 999999) / 1000000));
    check(librpc_endpoint_poll(endpoint));
  }
}
