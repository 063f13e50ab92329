#include "transports/shm/invitation.h"

#include <sys/mman.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <random>
#include <utility>

namespace rpc::shm {
namespace {

// The address is random so that it is unmapped in any other program. If this process calls `exec`,
// or its id is reused, a late write then faults on the receipt before it reaches any data.
std::shared_ptr<Receipt> map_receipt() {
  // Stacks lie near the top of the address space, whose size varies, and heaps near the bottom.
  const auto top = reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0));
  std::random_device random;
  const auto hint = std::uniform_int_distribution<std::uintptr_t>(top / 128, top / 2)(random);
  void* const page = mmap(reinterpret_cast<void*>(hint & -getpagesize()), sizeof(Receipt),
                          PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED) return nullptr;
  return {::new (page) Receipt, [](Receipt* receipt) { munmap(receipt, sizeof(Receipt)); }};
}

}  // namespace

// An older kernel may give the parent of a `fork` a copy of a page that the sender has pinned, and
// the parent would then miss the rest of that write.
bool Invitation::is_supported() {
  static const bool kIsSupported = [] {
    utsname system{};
    return uname(&system) == 0 && strverscmp(system.release, "5.12") >= 0;
  }();
  return kIsSupported;
}

std::shared_ptr<Invitation> Invitation::issue(const std::shared_ptr<PeerMemory>& peer,
                                              PeerMemory::LeaseId transfer,
                                              std::span<std::byte> destination,
                                              const BodyHold& hold) {
  if (!is_supported()) return nullptr;
  std::shared_ptr<Receipt>& receipt = peer->receipt();
  if (receipt == nullptr) receipt = map_receipt();
  // A second reference is an open invitation. One is enough, since a sender has one thread.
  if (receipt == nullptr || receipt.use_count() > 1) return nullptr;
  receipt->claimed = receipt->written = 0;
  InvitationMemory& terms = peer->own_invitation();
  terms.process = getpid();
  terms.destination_end = reinterpret_cast<std::uintptr_t>(std::to_address(destination.end()));
  terms.receipt = reinterpret_cast<std::uintptr_t>(receipt.get());
  terms.unread_bytes = destination.size();
  return std::make_shared<Invitation>(peer, receipt, Lease(terms.lease, transfer.generation), hold);
}

Invitation::Invitation(std::shared_ptr<PeerMemory> peer, std::shared_ptr<Receipt> receipt,
                       Lease lease, BodyHold hold)
    : peer_(std::move(peer)), receipt_(std::move(receipt)), lease_(lease), hold_(std::move(hold)) {
  lease_.offer();
}

std::size_t Invitation::claimed_bytes() {
  if (receipt_ != nullptr)
    claimed_bytes_ = std::max<std::size_t>(claimed_bytes_, receipt_->claimed);
  return claimed_bytes_;
}

bool Invitation::try_close() {
  if (receipt_ == nullptr) return true;
  lease_.revoke();
  if (lease_.is_in_use() && !peer_->has_gone()) return false;
  written_bytes_ = std::exchange(receipt_, nullptr)->written;
  hold_ = {};
  return true;
}

}  // namespace rpc::shm
