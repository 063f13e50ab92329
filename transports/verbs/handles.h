// Owners of libibverbs objects.
#pragma once

#include <infiniband/verbs.h>

#include <memory>

namespace rpc::verbs {

struct Destroy {
  void operator()(ibv_device** list) const { ibv_free_device_list(list); }
  void operator()(ibv_context* context) const { ibv_close_device(context); }
  void operator()(ibv_pd* domain) const { ibv_dealloc_pd(domain); }
  void operator()(ibv_td* domain) const { ibv_dealloc_td(domain); }
  void operator()(ibv_comp_channel* channel) const { ibv_destroy_comp_channel(channel); }
  void operator()(ibv_cq* queue) const { ibv_destroy_cq(queue); }
  void operator()(ibv_qp* pair) const { ibv_destroy_qp(pair); }
  void operator()(ibv_ah* handle) const { ibv_destroy_ah(handle); }
  void operator()(ibv_mr* region) const { ibv_dereg_mr(region); }
  void operator()(ibv_mw* window) const { ibv_dealloc_mw(window); }
};

template <typename T>
using Owned = std::unique_ptr<T, Destroy>;

}  // namespace rpc::verbs
