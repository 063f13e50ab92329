// Test vectors, and what a sealed packet withstands.
#include "lib/packet/packet_protection.h"

#include <algorithm>
#include <set>

#include "tests/support/catch.h"
#include "tests/support/datagrams.h"

namespace rpc::test {
namespace {

using detail::AesGcm;
using detail::PacketProtection;
using detail::Secret;

template <typename Array>
Array array_from_hex(const std::string& digits) {
  Array bytes{};
  REQUIRE(digits.size() == 2 * bytes.size());
  std::ranges::copy(from_hex(digits), bytes.begin());
  return bytes;
}

// The client's initial secret in RFC 9001, appendix A.1.
Secret rfc_secret() {
  return array_from_hex<Secret>("c00cf151ca5be075ed0ebfb5c80323c42d6b7db67881289af4008f1f6c357aea");
}

Buffer sealed_by(PacketProtection& sender, Bytes head = as_bytes("hello, world"), Bytes body = {}) {
  const wire::PacketHeader header{.link = 7, .token = 0x1122334455667788, .number = 1, .ack = 2};
  Buffer datagram(sizeof(header) + head.size() + body.size() + wire::kTrailerBytes);
  const Bytes written = sender.seal(packet(header, head), body, datagram.data());
  REQUIRE(written.size() == datagram.size());
  return datagram;
}

std::optional<Buffer> opened_by(PacketProtection& receiver, Bytes datagram) {
  Buffer space(datagram.size());
  const std::optional<Bytes> payload =
      receiver.open(decode<wire::PacketHeader>(datagram),
                    datagram.subspan(sizeof(wire::PacketHeader)), space.data());
  return payload ? std::optional(joined({}, *payload)) : std::nullopt;
}

struct Ends {
  PacketProtection sender{rfc_secret(), Secret()};
  PacketProtection receiver{Secret(), rfc_secret()};
};

TEST_CASE("the cipher gives test case 4 of the GCM specification, wherever its input is split") {
  AesGcm cipher(array_from_hex<AesGcm::Key>("feffe9928665731c6d6a8f9467308308"));
  const auto nonce = array_from_hex<AesGcm::Nonce>("cafebabefacedbaddecaf888");
  const Buffer associated = from_hex("feedfacedeadbeeffeedfacedeadbeefabaddad2");
  const Buffer plain = from_hex(
      "d9313225f88406e5a55909c5aff5269a86a7a9531534f7da2e4c303d8a318a72"
      "1c3c0c95956809532fcf0e2449a6b525b16aedf5aa0de657ba637b39");
  const Buffer sealed = from_hex(
      "42831ec2217774244b7221b784d0d49ce3aa212f2c02a4e035c17e2329aca12e"
      "21d514b25466931c7d8f6a5aac84aa051ba30b396a0aac973d58e091"
      "5bc94fbc3221a5db94fae95ae7121a47");
  for (std::size_t split = 0; split <= plain.size(); ++split) {
    Buffer in_place = joined(plain, Buffer(AesGcm::kTagBytes));
    cipher.seal(nonce, associated, Bytes(in_place).first(split), Bytes(plain).subspan(split),
                in_place.data());
    CHECK(in_place == sealed);
  }
  Buffer opened(plain.size());
  CHECK(cipher.open(nonce, associated, sealed, opened.data()));
  CHECK(opened == plain);
}

TEST_CASE("keys are derived as in appendix A of RFC 9001") {
  CHECK(same_bytes(detail::derive<AesGcm::Key>(rfc_secret(), "quic key"),
                   from_hex("1f369613dd76d5467730efcbe3b1a22d")));
  CHECK(same_bytes(detail::PacketKey(rfc_secret()).nonce(2), from_hex("fa044b2f42a3fd3b46fb255e")));

  const detail::PacketKey key(
      array_from_hex<Secret>("9ac312a7f877468ebe69422748ad00a15443f18203a07d6060f688f30f21632b"));
  const detail::PacketKey updated(
      array_from_hex<Secret>("1223504755036d556342ee9361d253421a826c9ecdf3c7148684b36b714881f9"));
  CHECK(same_bytes(key.nonce(654360564), from_hex("e0459b3474bdd0e46d417eb0")));
  CHECK(key.next().nonce(0) == updated.nonce(0));
}

// These were computed from docs/protocol.md with Python's hmac and cryptography packages.
TEST_CASE("sealed packets match their vectors, before and after a key update") {
  Ends ends;
  CHECK(sealed_by(ends.sender) ==
        from_hex("b00044000700000088776655443322110100000002000000ffffffff00000000"
                 "71ab28c47f0f72b8c767fcd70276e270e0840fb6fecd990088727290f0ff7f0000000000"));
  CHECK(sealed_by(ends.sender, {}) ==
        from_hex("b00038000700000088776655443322110100000002000000ffffffff00000000"
                 "3978025e5f62e20ee702f8247acd0de7f1ff7f0000000000"));
  for (int count = 2; count < 16; ++count) sealed_by(ends.sender);
  CHECK(sealed_by(ends.sender, as_bytes("hello"), as_bytes(", world")) ==
        from_hex("b00044000700000088776655443322110100000002000000ffffffff00000000"
                 "4e8c07ff3975a7ed5bb891a0b9c3b66f413095a290362e86903bb0520000800000000000"));
}

TEST_CASE("a packet with any bit changed, or cut short, or reflected, does not open") {
  Ends ends;
  const Buffer datagram = sealed_by(ends.sender);
  std::size_t opened = 0;
  for (std::size_t bit = 0; bit < 8 * datagram.size(); ++bit) {
    Buffer changed = datagram;
    changed[bit / 8] ^= std::byte{1} << bit % 8;
    opened += opened_by(ends.receiver, changed).has_value();
  }
  for (std::size_t size = sizeof(wire::PacketHeader); size < datagram.size(); ++size) {
    opened += opened_by(ends.receiver, Bytes(datagram).first(size)).has_value();
  }
  CHECK(opened == 0);
  CHECK(!opened_by(ends.sender, datagram));
  CHECK(opened_by(ends.receiver, datagram) == joined({}, as_bytes("hello, world")));
}

TEST_CASE("packets open in any order across a key update, and after the keys were trimmed") {
  Ends ends;
  std::vector<Buffer> datagrams;
  std::set<Buffer> distinct;
  for (int count = 0; count < 32; ++count) {
    distinct.insert(datagrams.emplace_back(sealed_by(ends.sender, pattern(1400))));
    ends.sender.trim();
  }
  CHECK(distinct.size() == datagrams.size());
  for (std::size_t step = 0; step < datagrams.size(); ++step) {
    CHECK(opened_by(ends.receiver, datagrams[step * 13 % datagrams.size()]) == pattern(1400));
    if (step % 3 == 0) ends.receiver.trim();
  }
}

}  // namespace
}  // namespace rpc::test
