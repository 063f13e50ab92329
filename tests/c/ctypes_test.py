"""Drives the C API as a binding would. Usage: ctypes_test.py LIBRPC_SO"""
import sys
from ctypes import (CDLL, CFUNCTYPE, POINTER, Structure, byref, c_bool, c_char_p, c_int64, c_size_t,
                    c_uint16, c_void_p, string_at)

HandlerFunction = CFUNCTYPE(None, c_void_p, c_void_p)
UNIMPLEMENTED = 12
NOT_EXECUTED = 0


class Method(Structure):
    _fields_ = [("id", c_uint16), ("name", c_char_p), ("is_idempotent", c_bool)]


class Handler(Structure):
    _fields_ = [("run", HandlerFunction), ("context", c_void_p), ("on_workers", c_bool),
                ("place_body", c_void_p)]


class Call(Structure):
    _fields_ = [("method", Method), ("payload", c_char_p), ("size", c_size_t),
                ("timeout_ns", c_int64), ("parent", c_void_p), ("key", c_void_p),
                ("key_size", c_size_t), ("body", c_void_p), ("response_body", c_void_p)]


def load(path: str) -> CDLL:
    library = CDLL(path)
    for name in ("server_create", "server_serve", "server_start", "channel_create",
                 "channel_call_and_wait", "request_payload", "request_respond", "response_payload"):
        getattr(library, "librpc_" + name).restype = POINTER(c_bool)
    for name in ("server_address", "status_message", "status_cause"):
        getattr(library, "librpc_" + name).restype = c_char_p
    return library


lib = load(sys.argv[1])


def check(status: object) -> None:
    assert not status, lib.librpc_status_message(status)


def shout(_context: int, address: int) -> None:
    request, size = c_void_p(address), c_size_t()
    text = string_at(lib.librpc_request_payload(request, byref(size)), size.value).upper()
    check(lib.librpc_request_respond(request, text, c_size_t(len(text)), None))


def main() -> None:
    server, channel, response = c_void_p(), c_void_p(), c_void_p()
    method = Method(1, b"Shout")
    handler = Handler(HandlerFunction(shout))
    check(lib.librpc_server_create(b"127.0.0.1:0", c_size_t(2), None, byref(server)))
    check(lib.librpc_server_serve(server, byref(method), byref(handler)))
    check(lib.librpc_server_start(server))
    check(lib.librpc_channel_create(lib.librpc_server_address(server), None, byref(channel)))

    call, size = Call(method, b"hello", 5, 60 * 10**9), c_size_t()
    check(lib.librpc_channel_call_and_wait(channel, byref(call), byref(response)))
    assert string_at(lib.librpc_response_payload(response, byref(size)), size.value) == b"HELLO"
    lib.librpc_response_free(response)

    call.method = Method(2, b"Whisper")
    status = lib.librpc_channel_call_and_wait(channel, byref(call), None)
    assert lib.librpc_status_code(status) == UNIMPLEMENTED
    assert lib.librpc_status_cause(status) == b"unknown_method"
    assert lib.librpc_status_execution(status) == NOT_EXECUTED
    assert b"Whisper" in lib.librpc_status_message(status)
    lib.librpc_status_free(status)

    lib.librpc_channel_free(channel)
    lib.librpc_server_free(server)


if __name__ == "__main__":
    main()
