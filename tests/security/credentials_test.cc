// The files of keys and certificates, as people write them, and what is said of bad ones.
#include <sys/stat.h>

#include "tests/behaviour/testbed.h"
#include "tests/support/captured_log.h"
#include "tests/support/credentials.h"

namespace rpc::test::behaviour {
namespace {

std::string error_with(SettingTexts settings) {
  return message_of(
      Endpoint::create(
          {.transport = "udp", .settings = std::move(settings), .read_environment = false})
          .status());
}

TEST_CASE("a key file means the same however it was saved") {
  const CredentialDirectory files;
  const std::string key(64, 'a');
  for (const std::string& text :
       {key, key + "\r\n", key + "\r", "\xef\xbb\xbf" + key + "\n", "\n  " + key + " \t\n\n",
        std::string(64, 'A'), "# The cluster's key\n" + key + "  # since May\n",
        "# Old line ends\r" + key + "\r", key + "\n" + key_text('b')}) {
    INFO(text);
    Testbed bed({.server = files.with_keys("server", key_text('a')),
                 .client = files.with_keys("client", text)});
    CHECK(bed.echoes(bed.open()));
  }
}

TEST_CASE("a bad key file is named, with the cause, and never quoted") {
  const CredentialDirectory files;
  const auto error_of = [&](const std::string& text) {
    const std::string error = error_with(files.with_keys("cluster", text));
    CHECK_THAT(error, has_text("key_file /") && has_text("cluster.key: ") && !has_text("abab"));
    return error;
  };
  CHECK_THAT(error_of("# none\n"), has_text("holds no key") && has_text("openssl rand -hex 32"));
  CHECK_THAT(error_of(key_text('c') + "abababab\n"), has_text("line 2 is not a key of 64 hex"));
  CHECK_THAT(error_of("abab" + std::string(59, '0') + "g"), has_text("line 1 is not a key"));
  CHECK_THAT(error_of(std::string("\xff\xfe"
                                  "a\0b\0",
                                  6)),
             has_text("UTF-16"));
  CHECK_THAT(error_of(std::string(100'000, '#')), has_text("larger than the limit of 64 KiB"));

  CHECK_THAT(error_with({{"key_file", "/no/such.key"}}), has_text("/no/such.key: No such file"));
  CHECK_THAT(error_with({{"key_file", "/"}}), has_text("not a regular file"));
  CHECK_THAT(error_with({{"key_file", std::string(64, 'e')}}),
             has_text("must be the name of a file") && !has_text("eeee"));
}

TEST_CASE("secrets may be shared with a group, and not with the world") {
  const CredentialDirectory files;
  const Certificate own = Certificate::authority("own");
  const bool uses_key = GENERATE(true, false);
  const SettingTexts settings =
      uses_key ? files.with_keys("a", key_text('a')) : files.with_certificate("a", own, own.pem());
  for (const auto& [name, path] : settings) {
    INFO(name);
    REQUIRE(chmod(path.c_str(), 0644) == 0);
    if (name.ends_with("key_file")) {
      CHECK_THAT(error_with(settings), has_text(name) && has_text("world-readable; run chmod"));
    } else {
      CHECK(error_with(settings).empty());
    }
    REQUIRE(chmod(path.c_str(), 0602) == 0);
    CHECK_THAT(error_with(settings), has_text(name) && has_text("world-writable"));
    REQUIRE(chmod(path.c_str(), 0640) == 0);
    CHECK(error_with(settings).empty());
  }
}

TEST_CASE("a bad certificate, private key or authority is named, with the cause") {
  const CredentialDirectory files;
  const Certificate root = Certificate::authority("root");
  const Certificate good({.common_name = "good"}, &root);
  const auto error_of = [&](const Certificate& own, const std::string& replaced = {},
                            const std::string& text = {}) {
    SettingTexts settings = files.with_certificate("node", own, root.pem());
    if (!replaced.empty()) settings[replaced] = files.write("other", text);
    return error_with(settings);
  };
  CHECK(error_of(good).empty());
  CHECK_THAT(error_of(Certificate({.valid_from = -48h, .valid_until = -24h}, &root)),
             has_text("certificate_file") && has_text("expired at 2"));
  CHECK_THAT(error_of(Certificate({.valid_from = 5h}, &root)), has_text("not valid until 2"));
  CHECK_THAT(error_of(good, "private_key_file", root.private_key_pem()),
             has_text("private_key_file") && has_text("does not match"));
  CHECK_THAT(error_of(good, "private_key_file", good.private_key_pem("words")),
             has_text("needs a passphrase"));
  CHECK_THAT(error_of(good, "private_key_file", good.pem()), has_text("holds no private key"));
  CHECK_THAT(error_of(good, "certificate_file", good.private_key_pem()),
             has_text("holds no certificate"));
  CHECK_THAT(error_of(good, "ca_file", root.pem() + root.pem().substr(0, 100)),
             has_text("ca_file") && has_text("certificate 2 is damaged"));

  const Certificate retired({.is_authority = true, .valid_from = -48h, .valid_until = -24h});
  CHECK_THAT(error_of(good, "ca_file", retired.pem()), has_text("ca_file") && has_text("expired"));
  CHECK(error_of(good, "ca_file", retired.pem() + root.pem()).empty());
  CHECK(error_of(good, "certificate_file", good.private_key_pem() + good.pem()).empty());
}

TEST_CASE("settings that leave a doubt about encryption are refused") {
  const CredentialDirectory files;
  const std::string key = files.write("key", key_text('a'));
  CHECK_THAT(error_with({{"security", "psk"}}), has_text("security=psk needs key_file"));
  CHECK_THAT(error_with({{"key_file", ""}}), has_text("needs key_file"));
  CHECK_THAT(error_with({{"ca_file", key}}), has_text("needs certificate_file"));
  CHECK_THAT(error_with({{"security", "none"}, {"key_file", key}}), has_text("remove one"));
  CHECK_THAT(error_with({{"key_file", key}, {"ca_file", key}}), has_text("set security to"));
  CHECK(error_with({{"security", "psk"}, {"key_file", key}, {"ca_file", key}}).empty());
}

TEST_CASE("a key is rotated with no restart, and sessions outlast it") {
  const CredentialDirectory files;
  Testbed bed({.server = files.with_keys("server", key_text('a')),
               .client = files.with_keys("client", key_text('a'))});
  const Session first = bed.open();
  // At every step, each side is ahead of the other for a while.
  for (const std::string& keys :
       {key_text('a') + key_text('b'), key_text('b') + key_text('a'), key_text('b')}) {
    for (const char* name : {"client", "server"}) {
      files.with_keys(name, keys);
      CHECK(bed.echoes(bed.open()));
      CHECK(bed.echoes(bed.server.connect(bed.client)));
    }
  }
  CHECK(bed.echoes(first));
  CHECK(bed.open().peer_identity().name != first.peer_identity().name);
  const Node& stale = bed.add_node(files.with_keys("stale", key_text('a')));
  CHECK(bed.call(stale.connect(bed.server), kEcho) == not_run(Cause::kUnauthenticated));
}

TEST_CASE("a renewed certificate is used once both of its files are in place") {
  const CredentialDirectory files;
  const Certificate root = Certificate::authority("root");
  const auto issue = [&](const char* name) {
    return Certificate({.common_name = name, .alternative_names = "DNS:store"}, &root);
  };
  SettingTexts client = files.with_certificate("client", issue("client"), root.pem());
  client["server_name"] = "store";
  Testbed bed(
      {.server = files.with_certificate("server", issue("old"), root.pem()), .client = client});
  const CapturedLog log;
  const Certificate renewed = issue("new");
  files.write("server.crt", renewed.pem());
  CHECK(bed.open().peer_identity().name == "old");
  CHECK_THAT(log.text(), has_text("still using") && has_text("does not match"));
  files.write("server.key", renewed.private_key_pem());
  CHECK(bed.open().peer_identity().name == "new");
}

TEST_CASE("no secret shows in settings, facts, identities or the log") {
  const CredentialDirectory files;
  Testbed bed({.server = files.with_keys("server", key_text('7')),
               .client = files.with_keys("client", key_text('7'))});
  const CapturedLog log;
  std::string shown = bed.open().peer_identity().name;
  const Node& other = bed.add_node(files.with_keys("other", key_text('8')));
  const Call& refused = bed.start(other.connect(bed.server), kEcho);
  bed.finish(refused);
  for (const Setting& setting : bed.server->settings()) shown += to_string(setting.value);
  for (const Fact& fact : bed.server->facts()) shown += to_string(fact.value);
  shown += log.text() + message_of(refused.status);
  CHECK_THAT(shown, has_text("server.key") && has_text("AES-128-GCM") && has_text("refused"));
  CHECK_THAT(shown, !has_text("77777777") && !has_text("wwwwwwww") && !has_text("88888888"));
}

}  // namespace
}  // namespace rpc::test::behaviour
