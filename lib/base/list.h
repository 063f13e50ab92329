// An intrusive list, for objects that join and leave queues on the hot path.
#pragma once

#include <utility>

#include "lib/base/prefetch.h"

namespace rpc::detail {

/// A base class that lets an object be in one list for each `Tag`. The destructor unlinks it.
template <typename Tag>
class ListNode {
 public:
  ListNode() = default;
  ListNode(const ListNode&) = delete;
  ListNode& operator=(const ListNode&) = delete;
  ~ListNode() { unlink(); }

  bool is_linked() const { return next_ != nullptr; }

  /// Prefetches what `unlink` will write to.
  void prefetch_neighbors() const {
    prefetch(next_);
    prefetch(previous_);
  }

  void unlink() {
    if (next_ == nullptr) return;
    previous_->next_ = next_;
    next_->previous_ = previous_;
    next_ = nullptr;
  }

 private:
  template <typename, typename>
  friend class List;

  ListNode* next_ = nullptr;
  ListNode* previous_ = nullptr;
};

/// Does not own its items.
template <typename Item, typename Tag>
class List {
 public:
  List() { head_.next_ = head_.previous_ = &head_; }
  List(const List&) = delete;
  List& operator=(const List&) = delete;
  ~List() {
    while (!empty()) pop_front();
  }

  bool empty() const { return head_.next_ == &head_; }

  /// `item` must not be in a list of this tag.
  void push_back(Item& item) { insert_before(head_, item); }
  void push_front(Item& item) { insert_before(*head_.next_, item); }

  /// Inserts `item` after the last item that it does not precede, searching from the back.
  template <typename Precedes>
  void insert_sorted(Item& item, Precedes precedes) {
    ListNode<Tag>* next = &head_;
    while (next->previous_ != &head_ && precedes(item, static_cast<Item&>(*next->previous_))) {
      next = next->previous_;
    }
    insert_before(*next, item);
  }

  /// Calls `visit(item)` for each in turn, until it returns false.
  template <typename Visit>
  void visit_while(Visit visit) {
    for (ListNode<Tag>* node = head_.next_; node != &head_; node = node->next_) {
      if (!visit(static_cast<Item&>(*node))) return;
    }
  }

  /// Calls `visit(item)` for each item. `visit` may remove that item, but no other.
  template <typename Visit>
  void for_each(Visit visit) {
    for (ListNode<Tag>* node = head_.next_; node != &head_;) {
      visit(static_cast<Item&>(*std::exchange(node, node->next_)));
    }
  }

  Item& front() { return static_cast<Item&>(*head_.next_); }

  Item& pop_front() {
    ListNode<Tag>& node = *head_.next_;
    node.unlink();
    return static_cast<Item&>(node);
  }

  /// Moves every item of `other` to the end.
  void splice_back(List& other) {
    if (other.empty()) return;
    other.head_.next_->previous_ = head_.previous_;
    other.head_.previous_->next_ = &head_;
    head_.previous_->next_ = other.head_.next_;
    head_.previous_ = other.head_.previous_;
    other.head_.next_ = other.head_.previous_ = &other.head_;
  }

 private:
  static void insert_before(ListNode<Tag>& next, ListNode<Tag>& node) {
    node.next_ = &next;
    node.previous_ = next.previous_;
    next.previous_->next_ = &node;
    next.previous_ = &node;
  }

  ListNode<Tag> head_;
};

}  // namespace rpc::detail
