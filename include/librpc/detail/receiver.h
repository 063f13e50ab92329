// The function type behind `Handler` and `Callback`. It is not part of the API.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <memory>
#include <new>
#include <type_traits>
#include <utility>

namespace rpc::detail {

enum class Uses : bool { kOnce, kMany };

/// A type-erased callable that takes a `Message`. The message is constructed from its `Parts`
/// directly in the callable's parameter, because moving a message makes it copy the payload that it
/// borrows.
///
/// absl::AnyInvocable is not used, since it has less inline storage and makes an indirect call for
/// every move and destruction. Here a lambda that captures pointers and numbers needs no such call.
///
/// With `Uses::kOnce`, the receiver is emptied before the callable runs, so the callable may reuse
/// the receiver's storage.
template <Uses kUses, typename Message, typename... Parts>
class Receiver {
  static constexpr std::size_t kWords = 4;

 public:
  /// Whether a `Function` is stored inline, with no allocation and no exception.
  template <typename Function>
  static constexpr bool kHoldsInPlace =
      std::invocable<Function&, Message> && sizeof(Function) <= kWords * sizeof(void*) &&
      alignof(Function) <= alignof(void*) && std::is_nothrow_move_constructible_v<Function>;

  Receiver() = default;

  template <typename Function>
    requires(!std::same_as<Function, Receiver> && std::invocable<Function&, Message>)
  Receiver(Function function) {  // NOLINT(google-explicit-constructor): stands in for a lambda.
    if constexpr (kHoldsInPlace<Function>) {
      hold<Function>(std::move(function));
    } else {
      hold<Function>(std::make_unique<Function>(std::move(function)));
    }
  }

  /// Like assignment, but the receiver must be empty, which saves clearing it first.
  template <typename Function>
    requires kHoldsInPlace<Function>
  void emplace(Function function) {
    hold<Function>(std::move(function));
  }

  /// Returns a receiver that forwards each message to `target`, which several receivers can share.
  static Receiver shared(std::shared_ptr<Receiver> target) {
    Receiver receiver;
    receiver.template hold<Receiver>(std::move(target));
    return receiver;
  }

  Receiver(Receiver&& other) noexcept
      : storage_(other.storage_),
        invoke_(std::exchange(other.invoke_, nullptr)),
        relocate_(other.relocate_) {
    if (relocate_ != nullptr) [[unlikely]] {
      other.relocate_ = nullptr;
      relocate_(other.storage_.data(), storage_.data());
    }
  }
  Receiver& operator=(Receiver&& other) noexcept {
    if (this == &other) return *this;
    std::destroy_at(this);
    return *std::construct_at(this, std::move(other));
  }
  Receiver(const Receiver&) = delete;
  Receiver& operator=(const Receiver&) = delete;
  ~Receiver() { reset(); }

  explicit operator bool() const { return invoke_ != nullptr; }
  void operator()(Parts... parts) { invoke_(*this, parts...); }

  void reset() {
    invoke_ = nullptr;
    if (relocate_ != nullptr) [[unlikely]] {
      std::exchange(relocate_, nullptr)(storage_.data(), nullptr);
    }
  }

 private:
  template <typename Held>
  decltype(auto) take() {
    Held* const held = std::launder(reinterpret_cast<Held*>(storage_.data()));
    if constexpr (kUses == Uses::kMany) {
      return *held;
    } else {
      Held taken(std::move(*held));
      std::destroy_at(held);
      invoke_ = nullptr;
      if constexpr (!std::is_trivially_copyable_v<Held>) relocate_ = nullptr;
      return taken;
    }
  }

  /// `Held` is the function, or a pointer to it.
  template <typename Function, typename Held>
  void hold(Held function) {
    ::new (static_cast<void*>(storage_.data())) Held(std::move(function));
    invoke_ = [](Receiver& self, Parts... parts) {
      std::conditional_t<kUses == Uses::kOnce, Held, Held&> held = self.take<Held>();
      if constexpr (std::same_as<Held, Function>) {
        held(Message(parts...));
      } else if constexpr (std::same_as<Function, Receiver>) {
        (*held)(parts...);
      } else {
        (*held)(Message(parts...));
      }
    };
    if constexpr (!std::is_trivially_copyable_v<Held>) {
      relocate_ = [](void* from, void* to) noexcept {
        Held* held = std::launder(static_cast<Held*>(from));
        if (to != nullptr) ::new (to) Held(std::move(*held));
        std::destroy_at(held);
      };
    }
  }

  alignas(void*) std::array<std::byte, kWords * sizeof(void*)> storage_ = {};
  void (*invoke_)(Receiver& self, Parts... parts) = nullptr;
  /// Moves the callable, or only destroys it if `to` is null. Null if the callable is trivially
  /// copyable.
  void (*relocate_)(void* from, void* to) noexcept = nullptr;
};

}  // namespace rpc::detail
