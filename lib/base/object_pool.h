// Recycles the memory of objects that are made and destroyed for every call.
#pragma once

#include <sanitizer/asan_interface.h>

#include <array>
#include <cstddef>
#include <memory>
#include <new>
#include <tuple>
#include <utility>

#include "lib/base/branch.h"

namespace rpc::detail {

/// malloc's fast path holds only seven blocks of a size, and a burst of calls frees many more. The
/// pool must outlive its objects, and is for one thread at a time.
template <typename Object>
class ObjectPool {
 public:
  struct Deleter {
    void operator()(Object* object) const {
      std::destroy_at(object);
      Node* const node = std::launder(reinterpret_cast<Node*>(object));
      node->pool.recycle(node);
    }
  };
  using Pointer = std::unique_ptr<Object, Deleter>;

  ObjectPool() = default;
  ObjectPool(const ObjectPool&) = delete;
  ObjectPool& operator=(const ObjectPool&) = delete;
  ~ObjectPool() {
    while (free_ != nullptr) delete take();
  }

  template <typename... Arguments>
  Pointer make(Arguments&&... arguments) {
    std::unique_ptr<Node> node(usually(free_ != nullptr) ? take() : new Node(*this));
    auto* const object = ::new (node->storage.data()) Object(std::forward<Arguments>(arguments)...);
    std::ignore = node.release();
    return Pointer(object);
  }

 private:
  static constexpr std::size_t kMaxFree = 128;

  struct Node {
    explicit Node(ObjectPool& owner) : pool(owner) {}

    alignas(Object) std::array<std::byte, sizeof(Object)> storage;
    ObjectPool& pool;
    Node* next_free = nullptr;
  };

  Node* take() {
    --free_count_;
    ASAN_UNPOISON_MEMORY_REGION(free_->storage.data(), sizeof(Object));
    return std::exchange(free_, free_->next_free);
  }

  void recycle(Node* node) {
    if (rarely(free_count_ == kMaxFree)) return delete node;
    ASAN_POISON_MEMORY_REGION(node->storage.data(), sizeof(Object));
    ++free_count_;
    node->next_free = std::exchange(free_, node);
  }

  Node* free_ = nullptr;
  std::size_t free_count_ = 0;
};

}  // namespace rpc::detail
