// The C API, from C11. Under ASan, this also shows that nothing leaks.
#define _POSIX_C_SOURCE 200809L

#include <librpc/c.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void require(bool holds, int line, const char* what) {
  if (holds) return;
  fprintf(stderr, "line %d: %s\n", line, what);
  abort();
}

static void require_status(librpc_status* status, librpc_code code, const char* text, int line) {
  const char* message = librpc_status_message(status);
  require(librpc_status_code(status) == code && strstr(message, text) != NULL, line, message);
  librpc_status_free(status);
}

#define CHECK(condition) require(condition, __LINE__, #condition)
#define OK(status) require_status(status, LIBRPC_OK, "", __LINE__)
#define FAILS(status, code, text) require_status(status, code, text, __LINE__)

enum { kEcho = 1, kFail, kReject, kIgnore, kDefer, kStore, kUnknown };
enum { kBodyBytes = 300000 };
static const int64_t kMinute = 60000000000;

static void echo(void* context, librpc_request* request) {
  (void)context;
  size_t size = 0;
  const void* payload = librpc_request_payload(request, &size);
  OK(librpc_request_respond(request, payload, size, librpc_request_body(request)));
  FAILS(librpc_request_respond(request, NULL, 0, NULL), LIBRPC_FAILED_PRECONDITION, "answered");
  librpc_request* later = request;
  FAILS(librpc_request_defer(request, &later), LIBRPC_FAILED_PRECONDITION, "answered");
  CHECK(later == NULL);
}

static void fail(void* text, librpc_request* request) {
  OK(librpc_request_fail(request, LIBRPC_NOT_FOUND, text));
}

static void reject(void* text, librpc_request* request) {
  OK(librpc_request_reject(request, LIBRPC_PERMISSION_DENIED, text));
}

static void ignore(void* context, librpc_request* request) { (void)context, (void)request; }

static void defer(void* later, librpc_request* request) {
  OK(librpc_request_defer(request, (librpc_request**)later));
}

static void count_release(void* count) { ++*(atomic_int*)count; }

static void check_outcome(librpc_channel* channel, uint16_t method, librpc_code code,
                          const char* cause, librpc_execution execution) {
  const librpc_call call = {.method = {.id = method}, .timeout_ns = kMinute};
  librpc_response* response = (librpc_response*)channel;
  librpc_status* status = librpc_channel_call_and_wait(channel, &call, &response);
  CHECK(response == NULL);
  CHECK(strcmp(librpc_status_cause(status), cause) == 0);
  CHECK(librpc_status_execution(status) == execution);
  FAILS(status, code, "");
}

static void* stop(void* server) {
  librpc_server_stop(server);
  return NULL;
}

typedef struct {
  uint64_t id;
  atomic_int* completions;
} Owned;

static void free_owned(void* context, const librpc_status* status,
                       const librpc_response* response) {
  (void)response;
  Owned* owned = context;
  atomic_int* completions = owned->completions;
  CHECK(owned->id != 0 && strstr(librpc_status_message(status), "(Missing)") != NULL);
  free(owned);
  ++*completions;
}

// The method's name is overwritten once a call has started, and its id is freed once it has ended.
static void check_short_lived_arguments(librpc_channel* channel) {
  enum { kCalls = 200 };
  atomic_int completions = 0;
  for (int count = 0; count < kCalls; ++count) {
    Owned* owned = malloc(sizeof *owned);
    char name[] = "Missing";
    if (owned == NULL) abort();
    *owned = (Owned){.completions = &completions};
    const librpc_call call = {.method = {.id = kUnknown, .name = name}};
    OK(librpc_channel_call(channel, &call, free_owned, owned, &owned->id));
    *(volatile char*)name = '?';
  }
  while (completions < kCalls) sched_yield();
}

static void test_server(const char* scheme) {
  char address[64];
  snprintf(address, sizeof address, "%s://127.0.0.1:0", scheme);
  librpc_server* server = NULL;
  OK(librpc_server_create(address, 2, (const char*[]){"workers=1", NULL}, &server));
  const librpc_handler handlers[] = {[kEcho] = {.run = echo, .on_workers = true},
                                     [kFail] = {.run = fail, .context = "no such key"},
                                     [kReject] = {.run = reject},
                                     [kIgnore] = {.run = ignore}};
  for (int id = kEcho; id <= kIgnore; ++id) {
    OK(librpc_server_serve(server, &(librpc_method){.id = (uint16_t)id}, &handlers[id]));
  }
  OK(librpc_server_start(server));
  FAILS(librpc_server_start(server), LIBRPC_FAILED_PRECONDITION, "once");

  snprintf(address, sizeof address, "%s://%s", scheme, librpc_server_address(server));
  librpc_channel* channel = NULL;
  OK(librpc_channel_create(address, &(librpc_channel_options){.balancing = LIBRPC_BY_KEY},
                           &channel));
  const librpc_call call = {
      .method = {.id = kEcho}, .payload = "a\0b", .size = 3, .key = "k", .key_size = 1};
  librpc_response* response = NULL;
  OK(librpc_channel_call_and_wait(channel, &call, &response));
  librpc_channel_free(channel);
  size_t size = 0;
  CHECK(memcmp(librpc_response_payload(response, &size), "a\0b", 3) == 0 && size == 3);
  CHECK(librpc_response_body(response) == NULL);
  librpc_response_free(response);

  OK(librpc_channel_create(address, NULL, &channel));
  check_short_lived_arguments(channel);
  check_outcome(channel, kFail, LIBRPC_NOT_FOUND, "application", LIBRPC_EXECUTED);
  check_outcome(channel, kReject, LIBRPC_PERMISSION_DENIED, "rejected", LIBRPC_NOT_EXECUTED);
  check_outcome(channel, kIgnore, LIBRPC_ABORTED, "request_dropped", LIBRPC_EXECUTED);
  check_outcome(channel, kUnknown, LIBRPC_UNIMPLEMENTED, "unknown_method", LIBRPC_NOT_EXECUTED);
  FAILS(librpc_channel_call_and_wait(channel, &(librpc_call){.method = {.id = kFail}}, NULL),
        LIBRPC_NOT_FOUND, "no such key");
  const librpc_call late = {.method = {.id = kEcho}, .timeout_ns = -1};
  FAILS(librpc_channel_call_and_wait(channel, &late, NULL), LIBRPC_DEADLINE_EXCEEDED, "");
  librpc_channel_free(channel);

  pthread_t stopper;
  CHECK(pthread_create(&stopper, NULL, stop, server) == 0);
  OK(librpc_server_wait(server));
  pthread_join(stopper, NULL);
  OK(librpc_server_shutdown(server, kMinute));
  librpc_server_free(server);
}

// Two endpoints that one thread polls through their descriptors.
typedef struct {
  librpc_endpoint* server;
  librpc_endpoint* client;
  librpc_channel* channel;
} Pair;

static Pair open_pair(uint16_t method, librpc_handler handler) {
  Pair pair;
  OK(librpc_endpoint_create("127.0.0.1:0", NULL, &pair.server));
  OK(librpc_endpoint_serve(pair.server, &(librpc_method){.id = method}, &handler));
  OK(librpc_endpoint_create(NULL, NULL, &pair.client));
  OK(librpc_channel_create(librpc_endpoint_address(pair.server),
                           &(librpc_channel_options){.endpoint = pair.client}, &pair.channel));
  return pair;
}

static void close_pair(Pair pair) {
  librpc_channel_free(pair.channel);
  librpc_endpoint_free(pair.client);
  OK(librpc_endpoint_shutdown(pair.server, kMinute));
  librpc_endpoint_free(pair.server);
}

static void step(Pair pair) {
  librpc_endpoint* const both[] = {pair.server, pair.client};
  struct pollfd watched[2] = {{.events = POLLIN}, {.events = POLLIN}};
  int64_t shortest_ns = kMinute;
  for (int side = 0; side < 2; ++side) {
    int64_t timeout_ns = 0;
    OK(librpc_endpoint_fd(both[side], &watched[side].fd));
    OK(librpc_endpoint_prepare_to_wait(both[side], &timeout_ns));
    if (timeout_ns >= 0 && timeout_ns < shortest_ns) shortest_ns = timeout_ns;
  }
  CHECK(poll(watched, 2, (int)(shortest_ns / 1000000)) >= 0);
  for (int side = 0; side < 2; ++side) OK(librpc_endpoint_poll(both[side]));
}

typedef struct {
  int completions;
  librpc_code code;
  librpc_execution execution;
  char text[16];
  librpc_body* body;
} Outcome;

static void record(void* context, const librpc_status* status, const librpc_response* response) {
  Outcome* outcome = context;
  ++outcome->completions;
  outcome->code = librpc_status_code(status);
  outcome->execution = librpc_status_execution(status);
  CHECK((status == NULL) != (response == NULL));
  if (response == NULL) return;
  size_t size = 0;
  const void* payload = librpc_response_payload(response, &size);
  memcpy(outcome->text, payload, size);
  const librpc_body* body = librpc_response_body(response);
  if (body != NULL) OK(librpc_body_share(body, &outcome->body));
}

static void* echo_later(void* request) {
  size_t size = 0;
  const void* payload = librpc_request_payload(request, &size);
  OK(librpc_request_respond(request, payload, size, NULL));
  return NULL;
}

static void test_deferred_responses(void) {
  librpc_request* later = NULL;
  const Pair pair = open_pair(kDefer, (librpc_handler){.run = defer, .context = (void*)&later});
  const librpc_call call = {.method = {.id = kDefer}, .payload = "later", .size = 5};

  Outcome answered = {0};
  OK(librpc_channel_call(pair.channel, &call, record, &answered, NULL));
  while (later == NULL) step(pair);
  CHECK(!librpc_request_is_abandoned(later));
  pthread_t helper;
  CHECK(pthread_create(&helper, NULL, echo_later, later) == 0);
  while (answered.completions == 0) step(pair);
  pthread_join(helper, NULL);
  CHECK(strcmp(answered.text, "later") == 0 && answered.execution == LIBRPC_EXECUTED);

  // Cancelling a call also cancels the one that its handler made.
  Outcome outer = {0}, nested = {0};
  uint64_t id = 0;
  later = NULL;
  OK(librpc_channel_call(pair.channel, &call, record, &outer, &id));
  while (later == NULL) step(pair);
  librpc_request* const parent = later;
  later = NULL;
  const librpc_call child = {.method = {.id = kDefer}, .parent = parent};
  OK(librpc_channel_call(pair.channel, &child, record, &nested, NULL));
  while (later == NULL) step(pair);
  OK(librpc_channel_cancel(pair.channel, id));
  while (nested.completions == 0) step(pair);
  CHECK(outer.code == LIBRPC_CANCELLED && outer.execution == LIBRPC_EXECUTION_UNKNOWN);
  CHECK(nested.code == LIBRPC_CANCELLED && librpc_request_is_abandoned(parent));
  OK(librpc_request_fail(parent, LIBRPC_CANCELLED, NULL));
  FAILS(librpc_request_respond(later, NULL, 1, NULL), LIBRPC_INVALID_ARGUMENT, "payload is NULL");

  close_pair(pair);
  CHECK(answered.completions == 1 && outer.completions == 1 && nested.completions == 1);
}

static char sent[kBodyBytes], stored[kBodyBytes], returned[kBodyBytes];

static librpc_body* place(void* releases, const void* payload, size_t size, size_t body_size) {
  CHECK(size == 3 && memcmp(payload, "key", 3) == 0 && body_size == kBodyBytes);
  librpc_body* body = NULL;
  OK(librpc_body_create(&(struct iovec){stored, body_size}, 1, count_release, releases, &body));
  return body;
}

static void test_bodies(void) {
  for (size_t index = 0; index < kBodyBytes; ++index) sent[index] = (char)(index % 101);
  atomic_int releases = 0;
  const Pair pair = open_pair(
      kStore, (librpc_handler){.run = echo, .context = (void*)&releases, .place_body = place});
  librpc_memory *source = NULL, *target = NULL;
  OK(librpc_channel_register_memory(pair.channel, sent, sizeof sent, &source));
  OK(librpc_endpoint_register_memory(pair.server, stored, sizeof stored, &target));

  librpc_body *body = NULL, *destination = NULL;
  const struct iovec pieces[] = {{sent, 7}, {NULL, 0}, {sent + 7, kBodyBytes - 7}};
  OK(librpc_body_create(pieces, 3, count_release, (void*)&releases, &body));
  OK(librpc_body_create(&(struct iovec){returned, kBodyBytes}, 1, count_release, (void*)&releases,
                        &destination));
  CHECK(librpc_body_pieces(body, NULL, 0) == 2 && librpc_body_size(body) == kBodyBytes);
  librpc_call call = {.method = {.id = kStore},
                      .payload = "key",
                      .size = 3,
                      .body = body,
                      .response_body = destination};
  Outcome outcome = {0};
  OK(librpc_channel_call(pair.channel, &call, record, &outcome, NULL));
  librpc_body_free(body);
  librpc_body_free(destination);
  CHECK(releases == 0);
  while (outcome.completions == 0) step(pair);

  struct iovec piece = {0};
  CHECK(librpc_body_pieces(outcome.body, &piece, 1) == 1 && piece.iov_base == returned);
  CHECK(memcmp(sent, stored, kBodyBytes) == 0 && memcmp(sent, returned, kBodyBytes) == 0);
  call = (librpc_call){.method = {.id = kStore}, .response_body = outcome.body};
  FAILS(librpc_channel_call(pair.channel, &call, record, &outcome, NULL), LIBRPC_INVALID_ARGUMENT,
        "librpc_body_create");
  close_pair(pair);
  CHECK(releases == 2);
  librpc_body_free(outcome.body);
  CHECK(releases == 3);
  librpc_memory_free(source);
  librpc_memory_free(target);

  FAILS(librpc_body_create(NULL, 1, count_release, (void*)&releases, &body),
        LIBRPC_INVALID_ARGUMENT, "pieces is NULL");
  CHECK(releases == 4 && body == NULL);
}

static void* poll_from_another_thread(void* endpoint) {
  FAILS(librpc_endpoint_poll(endpoint), LIBRPC_FAILED_PRECONDITION, "thread");
  OK(librpc_endpoint_adopt(endpoint));
  OK(librpc_endpoint_poll(endpoint));
  return NULL;
}

static void test_misuse(void) {
  librpc_endpoint* endpoint = NULL;
  FAILS(librpc_endpoint_create(NULL, (const char*[]){"packing", NULL}, &endpoint),
        LIBRPC_INVALID_ARGUMENT, "name=value");
  FAILS(librpc_endpoint_create(NULL, (const char*[]){"pakcing=off", NULL}, &endpoint),
        LIBRPC_INVALID_ARGUMENT, "pakcing");
  FAILS(librpc_endpoint_create(NULL, NULL, NULL), LIBRPC_INVALID_ARGUMENT, "out is NULL");
  FAILS(librpc_endpoint_poll(NULL), LIBRPC_INVALID_ARGUMENT, "endpoint is NULL");
  librpc_channel* channel = NULL;
  FAILS(librpc_channel_create(NULL, NULL, &channel), LIBRPC_INVALID_ARGUMENT, "targets is NULL");
  FAILS(librpc_channel_create("no port", NULL, &channel), LIBRPC_INVALID_ARGUMENT, "no port");

  OK(librpc_endpoint_create(NULL, NULL, &endpoint));
  FAILS(librpc_endpoint_serve(endpoint, &(librpc_method){.id = 1}, &(librpc_handler){0}),
        LIBRPC_INVALID_ARGUMENT, "run is NULL");
  pthread_t other;
  CHECK(pthread_create(&other, NULL, poll_from_another_thread, endpoint) == 0);
  pthread_join(other, NULL);
  librpc_endpoint_free(endpoint);
  CHECK(strchr(librpc_version(), '.') != NULL);
}

int main(void) {
  test_server("udp");
  test_server("shm");
  test_deferred_responses();
  test_bodies();
  test_misuse();
}
