// The C API. docs/c.md is its manual. Each function follows the rules of the C++ one that it names.
//
// A function that can fail returns a status, which is NULL for success and is otherwise the
// caller's to free. It then leaves NULL in `*out`. Misuse, such as a NULL handle or an endpoint on
// the wrong thread, is a status too: no exception leaves the library. The other functions need
// valid handles, except that those which free one take NULL.
//
// Fill the structs with designated initializers: zero is each field's default, and later releases
// append fields.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/uio.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef struct librpc_status librpc_status;
typedef struct librpc_body librpc_body;
typedef struct librpc_memory librpc_memory;
typedef struct librpc_request librpc_request;
typedef struct librpc_response librpc_response;
typedef struct librpc_endpoint librpc_endpoint;
typedef struct librpc_server librpc_server;
typedef struct librpc_channel librpc_channel;

/// The release of the library that is running, such as "0.2.0".
const char* librpc_version(void);

// Status. Each function takes NULL, as success. A text lasts as long as its status.

/// The codes of Abseil and gRPC.
typedef enum librpc_code {
  LIBRPC_OK,
  LIBRPC_CANCELLED,
  LIBRPC_UNKNOWN,
  LIBRPC_INVALID_ARGUMENT,
  LIBRPC_DEADLINE_EXCEEDED,
  LIBRPC_NOT_FOUND,
  LIBRPC_ALREADY_EXISTS,
  LIBRPC_PERMISSION_DENIED,
  LIBRPC_RESOURCE_EXHAUSTED,
  LIBRPC_FAILED_PRECONDITION,
  LIBRPC_ABORTED,
  LIBRPC_OUT_OF_RANGE,
  LIBRPC_UNIMPLEMENTED,
  LIBRPC_INTERNAL,
  LIBRPC_UNAVAILABLE,
  LIBRPC_DATA_LOSS,
  LIBRPC_UNAUTHENTICATED,
} librpc_code;

/// Whether a call's handler ran, which decides whether it is safe to repeat the call.
typedef enum librpc_execution {
  LIBRPC_NOT_EXECUTED,
  LIBRPC_EXECUTION_UNKNOWN,
  LIBRPC_EXECUTED,
} librpc_execution;

librpc_code librpc_status_code(const librpc_status* status);
const char* librpc_status_message(const librpc_status* status);
/// The name of its `rpc::Cause`, such as "peer_silent".
const char* librpc_status_cause(const librpc_status* status);
librpc_execution librpc_status_execution(const librpc_status* status);
void librpc_status_free(librpc_status* status);

// Bodies: bulk data beside a payload, in the application's own memory.

/// Lends `pieces`, to be sent or filled. `release`, unless it is NULL, runs once, on any thread,
/// when this handle is freed and no call uses the memory. It also runs if this function fails.
librpc_status* librpc_body_create(const struct iovec* pieces, size_t count,
                                  void (*release)(void* context), void* context, librpc_body** out);
/// Another handle to the same memory, which keeps a body that has arrived. It can only be sent.
librpc_status* librpc_body_share(const librpc_body* body, librpc_body** out);
/// These two take NULL, as an empty body.
size_t librpc_body_size(const librpc_body* body);
/// Writes at most `capacity` pieces, and returns how many there are.
size_t librpc_body_pieces(const librpc_body* body, struct iovec* pieces, size_t capacity);
void librpc_body_free(librpc_body* body);

/// Ends a registration. The memory must stay mapped until every body in it has been released.
void librpc_memory_free(librpc_memory* memory);

// Serving

typedef struct librpc_method {
  uint16_t id;
  /// For metrics and errors, or NULL. The library copies it.
  const char* name;
  /// Whether a channel may repeat a call that may have run.
  bool is_idempotent;
} librpc_method;

typedef struct librpc_handler {
  /// Answers or defers `request`. If it does neither, the call fails.
  void (*run)(void* context, librpc_request* request);
  /// It must outlive the server or endpoint.
  void* context;
  /// Runs it on the worker pool, where it may block.
  bool on_workers;
  /// Optional. Returns where a request's body is to land, or NULL to leave that to the library,
  /// which takes the handle over. It runs on a thread that polls, and must not block.
  librpc_body* (*place_body)(void* context, const void* payload, size_t size, size_t body_size);
} librpc_handler;

/// These two last until the request is answered or deferred. The body is NULL if there is none.
const void* librpc_request_payload(const librpc_request* request, size_t* size);
const librpc_body* librpc_request_body(const librpc_request* request);
/// Whether the caller has stopped waiting.
bool librpc_request_is_abandoned(const librpc_request* request);

/// In a handler: replaces `request` with a handle that outlives the handler, and may go to any
/// thread. Answering frees that handle, whatever it returns, and nothing else does.
librpc_status* librpc_request_defer(librpc_request* request, librpc_request** out);

/// Answers with a copy of `payload`, and with `body` unless it is NULL.
librpc_status* librpc_request_respond(librpc_request* request, const void* payload, size_t size,
                                      const librpc_body* body);
librpc_status* librpc_request_fail(librpc_request* request, librpc_code code, const char* message);
/// Fails the call, and promises that it has had no effect, so that a channel may try again.
librpc_status* librpc_request_reject(librpc_request* request, librpc_code code,
                                     const char* message);

// A server runs its own threads. In each function that takes them, `settings` is NULL, or a list of
// "name=value" that ends with NULL. An `address` is "[transport://]host:port", or NULL.

librpc_status* librpc_server_create(const char* address, size_t threads,
                                    const char* const* settings, librpc_server** out);
/// Before `librpc_server_start`. The threads run `handler` at the same time.
librpc_status* librpc_server_serve(librpc_server* server, const librpc_method* method,
                                   const librpc_handler* handler);
librpc_status* librpc_server_start(librpc_server* server);
/// "host:port", which lasts as long as the server.
const char* librpc_server_address(const librpc_server* server);
/// Blocks until `librpc_server_stop`, which any thread or a signal handler may call.
librpc_status* librpc_server_wait(librpc_server* server);
void librpc_server_stop(librpc_server* server);
/// Moves the clients away, and finishes the requests under way, for at most `grace_ns`.
librpc_status* librpc_server_shutdown(librpc_server* server, int64_t grace_ns);
/// Not from a handler.
void librpc_server_free(librpc_server* server);

// An endpoint runs in the application's own event loop, and belongs to one thread.

librpc_status* librpc_endpoint_create(const char* address, const char* const* settings,
                                      librpc_endpoint** out);
/// Makes the calling thread the endpoint's own.
librpc_status* librpc_endpoint_adopt(librpc_endpoint* endpoint);
librpc_status* librpc_endpoint_serve(librpc_endpoint* endpoint, const librpc_method* method,
                                     const librpc_handler* handler);
const char* librpc_endpoint_address(const librpc_endpoint* endpoint);
/// One pass that never blocks, in which handlers and callbacks run.
librpc_status* librpc_endpoint_poll(librpc_endpoint* endpoint);
/// The descriptor never changes. Do not read or close it.
librpc_status* librpc_endpoint_fd(librpc_endpoint* endpoint, int* fd);
/// Call it before each wait for the descriptor to be readable. It gives the longest wait before the
/// next poll, which is -1 for no limit.
librpc_status* librpc_endpoint_prepare_to_wait(librpc_endpoint* endpoint, int64_t* timeout_ns);
/// Lets the transport reach bodies in this memory in place.
librpc_status* librpc_endpoint_register_memory(librpc_endpoint* endpoint, const void* memory,
                                               size_t size, librpc_memory** out);
librpc_status* librpc_endpoint_shutdown(librpc_endpoint* endpoint, int64_t grace_ns);
/// Runs the callbacks of the calls under way. Not from a handler or a callback.
void librpc_endpoint_free(librpc_endpoint* endpoint);

// Calling. Any thread may use a channel.

typedef enum librpc_balancing {
  LIBRPC_LEAST_OUTSTANDING,
  LIBRPC_ROUND_ROBIN,
  LIBRPC_FIRST_AVAILABLE,
  LIBRPC_BY_KEY,
} librpc_balancing;

typedef struct librpc_channel_options {
  /// An endpoint of this thread, in whose polls the channel is to run.
  librpc_endpoint* endpoint;
  /// With no endpoint, the channel has a thread of its own, and these settings.
  const char* const* settings;
  librpc_balancing balancing;
} librpc_channel_options;

/// What it points to is needed only until the function that takes it returns.
typedef struct librpc_call {
  librpc_method method;
  const void* payload;
  size_t size;
  /// 0 means none, and a negative one has already passed.
  int64_t timeout_ns;
  /// The request that this call serves, whose deadline and cancellation it inherits.
  const librpc_request* parent;
  /// For LIBRPC_BY_KEY.
  const void* key;
  size_t key_size;
  const librpc_body* body;
  /// Where the response's body is to land.
  const librpc_body* response_body;
} librpc_call;

/// One of `status` and `response` is NULL. The other lasts until the function returns.
typedef void (*librpc_callback)(void* context, const librpc_status* status,
                                const librpc_response* response);

/// `targets` are addresses with commas between them. `options` may be NULL.
librpc_status* librpc_channel_create(const char* targets, const librpc_channel_options* options,
                                     librpc_channel** out);
/// On success, `on_done` runs exactly once, and never inside this function. `id`, unless it is
/// NULL, is written before `on_done` runs.
librpc_status* librpc_channel_call(librpc_channel* channel, const librpc_call* call,
                                   librpc_callback on_done, void* context, uint64_t* id);
/// Returns how the call ended. `out` may be NULL, to discard the response.
librpc_status* librpc_channel_call_and_wait(librpc_channel* channel, const librpc_call* call,
                                            librpc_response** out);
librpc_status* librpc_channel_cancel(librpc_channel* channel, uint64_t id);
librpc_status* librpc_channel_register_memory(librpc_channel* channel, const void* memory,
                                              size_t size, librpc_memory** out);
void librpc_channel_free(librpc_channel* channel);

/// These two last as long as the response. The body is NULL if there is none.
const void* librpc_response_payload(const librpc_response* response, size_t* size);
const librpc_body* librpc_response_body(const librpc_response* response);
void librpc_response_free(librpc_response* response);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
