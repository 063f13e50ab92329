// The functions that libibverbs exports: queries, and the lives of its objects.
#include <arpa/inet.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "tests/transports/verbs/fake/model.h"

#undef ibv_query_port
#undef ibv_reg_mr

using namespace fake_verbs;

namespace {

constexpr int kGidTableLength = 32;

template <typename T>
T* create(int* siblings = nullptr) {
  ++world().script.counts.objects;
  if (siblings != nullptr) ++*siblings;
  return new T{};
}

template <typename T>
int destroy(T* object, int* siblings = nullptr) {
  --world().script.counts.objects;
  if (siblings != nullptr) --*siblings;
  delete object;
  return 0;
}

using fake_verbs::own;
QueuePair& own(ibv_qp* pair) { return *static_cast<QueuePair*>(pair); }

const Port* find_port(ibv_context* context, std::size_t number) {
  const std::vector<Port>& ports = own(context).spec().ports;
  return require(number >= 1 && number <= ports.size(), "no such port") ? &ports[number - 1]
                                                                        : nullptr;
}

std::nullptr_t refuse(int error) {
  errno = error;
  return nullptr;
}

ibv_td* alloc_td(ibv_context* context, ibv_td_init_attr* /*attributes*/) {
  const std::lock_guard lock(world().mutex);
  if (injected_error("ibv_alloc_td") != 0) return nullptr;
  auto* domain = create<ThreadDomain>(&own(context).children);
  domain->context = context;
  return domain;
}

int dealloc_td(ibv_td* td) {
  const std::lock_guard lock(world().mutex);
  auto* domain = static_cast<ThreadDomain*>(td);
  if (!require(domain->children == 0, "a thread domain was freed while in use")) return EBUSY;
  return destroy(domain, &own(td->context).children);
}

ibv_pd* alloc_parent_domain(ibv_context* context, ibv_parent_domain_init_attr* attributes) {
  const std::lock_guard lock(world().mutex);
  if (injected_error("ibv_alloc_parent_domain") != 0) return nullptr;
  auto* domain = create<Domain>(&own(context).children);
  domain->context = context;
  domain->protection = &own(attributes->pd);
  domain->thread = static_cast<ThreadDomain*>(attributes->td);
  ++domain->protection->children;
  ++domain->thread->children;
  return domain;
}

ibv_cq_ex* create_cq_ex(ibv_context* context, ibv_cq_init_attr_ex* attributes) {
  ibv_cq* made = ibv_create_cq(context, static_cast<int>(attributes->cqe), attributes->cq_context,
                               attributes->channel, 0);
  if (made == nullptr) return nullptr;
  const std::lock_guard lock(world().mutex);
  CompletionQueue& queue = own(made);
  if ((attributes->comp_mask & IBV_CQ_INIT_ATTR_MASK_PD) != 0) {
    queue.parent = &own(attributes->parent_domain);
    require(queue.parent->thread != nullptr, "a completion queue takes only a parent domain");
    ++queue.parent->children;
  }
  queue.is_single_threaded = (attributes->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS) != 0 &&
                             (attributes->flags & IBV_CREATE_CQ_ATTR_SINGLE_THREADED) != 0;
  set_extended_calls(queue, attributes->wc_flags);
  return &queue;
}

ibv_qp* create_qp_ex(ibv_context* /*context*/, ibv_qp_init_attr_ex* attributes) {
  if (attributes->send_ops_flags != IBV_QP_EX_WITH_SEND) return refuse(EOPNOTSUPP);
  // The extended attributes begin with the plain ones.
  ibv_qp* pair = ibv_create_qp(attributes->pd, reinterpret_cast<ibv_qp_init_attr*>(attributes));
  if (pair == nullptr) return nullptr;
  SendBuilder& builder = own(pair).builder.emplace(SendBuilder{});
  builder.pair = &own(pair);
  set_extended_calls(builder);
  return pair;
}

ibv_mw* alloc_mw(ibv_pd* pd, ibv_mw_type type) {
  const std::lock_guard lock(world().mutex);
  if (injected_error("ibv_alloc_mw") != 0) return nullptr;
  require(type == IBV_MW_TYPE_2, "any peer can use a window of type 1");
  auto* window = create<Window>(&own(pd).children);
  window->context = pd->context;
  window->pd = pd;
  window->type = type;
  window->rkey = window->key = world().next_number++ << 8;
  return world().windows[window->key >> 8] = window;
}

int dealloc_mw(ibv_mw* mw) {
  const std::lock_guard lock(world().mutex);
  auto* window = static_cast<Window*>(mw);
  for (const auto& [number, pair] : world().pairs) {
    const auto binds_it = [mw](const Send& send) {
      return send.request.opcode == IBV_WR_BIND_MW && send.request.bind_mw.mw == mw;
    };
    require(pair->state == IBV_QPS_ERR || std::ranges::none_of(pair->sends, binds_it),
            "a window was freed under a bind");
  }
  if (window->pair != nullptr) unbind(*window);
  world().windows.erase(window->key >> 8);
  return destroy(window, &own(mw->pd).children);
}

}  // namespace

ibv_device** ibv_get_device_list(int* num_devices) {
  const std::lock_guard lock(world().mutex);
  if (injected_error(__func__) != 0) return nullptr;
  auto** list = new ibv_device*[world().devices.size() + 1]();
  *num_devices = 0;
  for (ListedDevice& device : world().devices) list[(*num_devices)++] = &device;
  return list;
}

void ibv_free_device_list(ibv_device** list) { delete[] list; }

const char* ibv_get_device_name(ibv_device* device) { return device->name; }

ibv_fork_status ibv_is_fork_initialized() { return IBV_FORK_DISABLED; }

ibv_context* ibv_open_device(ibv_device* device) {
  const std::lock_guard lock(world().mutex);
  if (injected_error(__func__) != 0) return nullptr;
  auto* context = create<Context>();
  context->sz = sizeof(verbs_context);
  context->context.abi_compat = __VERBS_ABI_IS_EXTENDED;
  context->context.device = device;
  context->context.async_fd = make_event_fd();
  set_data_path(context->context.ops);
  if (context->spec().has_windows) {
    context->context.ops.alloc_mw = alloc_mw;
    context->context.ops.dealloc_mw = dealloc_mw;
  }
  const Provider provider = context->spec().provider;
  if (provider != Provider::kClassic) {
    context->create_cq_ex = create_cq_ex;
    context->create_qp_ex = create_qp_ex;
  }
  if (provider == Provider::kMlx5 || provider == Provider::kHns) {
    context->alloc_td = alloc_td;
    context->dealloc_td = dealloc_td;
    context->alloc_parent_domain = alloc_parent_domain;
  }
  world().contexts.insert(context);
  return &context->context;
}

int ibv_close_device(ibv_context* context) {
  const std::lock_guard lock(world().mutex);
  if (!require(own(context).children == 0, "a device was closed while in use")) return -1;
  close(context->async_fd);
  world().contexts.erase(&own(context));
  return destroy(&own(context));
}

int ibv_query_device(ibv_context* context, ibv_device_attr* device_attr) {
  const std::lock_guard lock(world().mutex);
  if (const int error = injected_error(__func__)) return error;
  const Device& spec = own(context).spec();
  *device_attr = {};
  std::strcpy(device_attr->fw_ver, "1.0");
  device_attr->vendor_id = spec.provider == Provider::kHns ? 0x19e5 : 1;
  if (spec.provider == Provider::kSoftRoce) device_attr->vendor_id = 0xffffff;
  if (spec.has_windows) device_attr->device_cap_flags = IBV_DEVICE_MEM_WINDOW_TYPE_2B;
  device_attr->max_qp_rd_atom = device_attr->max_qp_init_rd_atom = spec.max_reads;
  device_attr->max_qp_wr = device_attr->max_cqe = spec.max_queue_depth;
  device_attr->max_ah = 65536;
  device_attr->phys_port_cnt = static_cast<std::uint8_t>(spec.ports.size());
  return 0;
}

int ibv_query_port(ibv_context* context, std::uint8_t port_num, _compat_ibv_port_attr* port_attr) {
  const std::lock_guard lock(world().mutex);
  if (const int error = injected_error(__func__)) return error;
  const Port* port = find_port(context, port_num);
  if (port == nullptr) return EINVAL;
  auto& attributes = *reinterpret_cast<ibv_port_attr*>(port_attr);
  attributes.state = port->state;
  attributes.max_mtu = IBV_MTU_4096;
  attributes.active_mtu = port->active_mtu;
  attributes.max_msg_sz = own(context).spec().max_message_bytes;
  attributes.gid_tbl_len = kGidTableLength;
  attributes.pkey_tbl_len = static_cast<std::uint16_t>(port->pkeys.size());
  attributes.lid = port->lid;
  attributes.active_speed = port->speed;
  attributes.active_width = port->width;
  attributes.link_layer = port->is_infiniband ? IBV_LINK_LAYER_INFINIBAND : IBV_LINK_LAYER_ETHERNET;
  attributes.flags = port->requires_grh ? IBV_QPF_GRH_REQUIRED : 0;
  return 0;
}

int _ibv_query_gid_ex(ibv_context* context, std::uint32_t port_num, std::uint32_t gid_index,
                      ibv_gid_entry* entry, std::uint32_t /*flags*/, std::size_t /*entry_size*/) {
  const std::lock_guard lock(world().mutex);
  const Port* port = find_port(context, port_num);
  if (port == nullptr || !require(gid_index < kGidTableLength, "no such GID")) return EINVAL;
  const auto gid = std::ranges::find(port->gids, gid_index, &Gid::index);
  if (gid == port->gids.end()) return ENODATA;
  if (const int error = injected_error(__func__)) return error;
  *entry = {{}, gid_index, port_num, gid->type, gid->interface_index};
  std::ranges::copy(parse_gid(gid->address), entry->gid.raw);
  return 0;
}

int ibv_query_pkey(ibv_context* context, std::uint8_t port_num, int index, __be16* pkey) {
  const std::lock_guard lock(world().mutex);
  const Port* port = find_port(context, port_num);
  if (port == nullptr || injected_error(__func__) != 0) return -1;
  *pkey = htons(port->pkeys.at(index));
  return 0;
}

int ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
  const std::lock_guard lock(world().mutex);
  if (!take_event(context->async_fd)) return -1;
  *event = own(context).events.front();
  own(context).events.pop_front();
  if (names_pair(*event)) ++own(event->element.qp).unacknowledged_events;
  return 0;
}

void ibv_ack_async_event(ibv_async_event* event) {
  const std::lock_guard lock(world().mutex);
  if (names_pair(*event)) --own(event->element.qp).unacknowledged_events;
}

ibv_pd* ibv_alloc_pd(ibv_context* context) {
  const std::lock_guard lock(world().mutex);
  if (injected_error(__func__) != 0) return nullptr;
  auto* domain = create<Domain>(&own(context).children);
  domain->context = context;
  return domain;
}

int ibv_dealloc_pd(ibv_pd* pd) {
  const std::lock_guard lock(world().mutex);
  if (!require(own(pd).children == 0, "a protection domain was freed while in use")) return EBUSY;
  if (own(pd).thread != nullptr) {
    --own(pd).thread->children;
    --own(pd).protection->children;
  }
  return destroy(&own(pd), &own(pd->context).children);
}

ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* addr, std::size_t length, std::uint64_t /*iova*/,
                         unsigned access) {
  const std::lock_guard lock(world().mutex);
  if (injected_error("ibv_reg_mr") != 0) return nullptr;
  constexpr unsigned kWriting = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND;
  require((access & ~(IBV_ACCESS_OPTIONAL_RANGE | kWriting)) == 0, "a region has remote access");
  require((access & IBV_ACCESS_MW_BIND) == 0 || own(pd->context).spec().has_windows,
          "this device has no windows to bind");
  const std::span<const std::byte> read_only = world().script.read_only;
  const auto* const start = static_cast<const std::byte*>(addr);
  if ((access & kWriting) != 0 && start < read_only.data() + read_only.size() &&
      read_only.data() < start + length) {
    return refuse(EFAULT);
  }
  auto* region = create<Region>(&own(pd).children);
  const std::uint32_t key = world().next_number++;
  *region = {{pd->context, pd, addr, length, 0, key, key}, access};
  ++world().script.counts.regions_made;
  return world().regions[region->lkey] = region;
}

ibv_mr* ibv_reg_mr(ibv_pd* pd, void* addr, std::size_t length, int access) {
  return ibv_reg_mr_iova2(pd, addr, length, 0, access);
}

int ibv_dereg_mr(ibv_mr* mr) {
  const std::lock_guard lock(world().mutex);
  const auto uses_it = [mr](const Send& send) {
    if (send.request.opcode == IBV_WR_BIND_MW) return send.request.bind_mw.bind_info.mr == mr;
    return std::ranges::count(send.segments, mr->lkey, &ibv_sge::lkey) != 0;
  };
  require(!is_in_use(uses_it), "memory was deregistered under a send");
  auto* region = static_cast<Region*>(mr);
  if (!require(region->bound_windows == 0, "memory was deregistered under a window")) return EBUSY;
  world().regions.erase(mr->lkey);
  return destroy(region, &own(mr->pd).children);
}

ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
  const std::lock_guard lock(world().mutex);
  if (injected_error(__func__) != 0) return nullptr;
  auto* channel = create<Channel>(&own(context).children);
  channel->context = context;
  channel->fd = make_event_fd();
  return channel;
}

int ibv_destroy_comp_channel(ibv_comp_channel* channel) {
  const std::lock_guard lock(world().mutex);
  if (!require(channel->refcnt == 0, "a channel was destroyed while in use")) return EBUSY;
  close(channel->fd);
  return destroy(static_cast<Channel*>(channel), &own(channel->context).children);
}

ibv_cq* ibv_create_cq(ibv_context* context, int cqe, void* cq_context, ibv_comp_channel* channel,
                      int /*comp_vector*/) {
  const std::lock_guard lock(world().mutex);
  if (injected_error(__func__) != 0) return nullptr;
  if (cqe > own(context).spec().max_queue_depth) return refuse(EINVAL);
  auto* queue = create<CompletionQueue>(&own(context).children);
  queue->context = context;
  queue->channel = channel;
  queue->cq_context = cq_context;
  queue->cqe = cqe;
  if (channel != nullptr) ++channel->refcnt;
  return ibv_cq_ex_to_cq(queue);
}

int ibv_destroy_cq(ibv_cq* cq) {
  const std::lock_guard lock(world().mutex);
  require(own(cq).unacknowledged_events == 0, "an unacknowledged event blocks ibv_destroy_cq");
  if (!require(own(cq).children == 0, "a completion queue was destroyed while in use"))
    return EBUSY;
  if (auto* channel = static_cast<Channel*>(cq->channel)) {
    --channel->refcnt;
    for (auto unread = std::erase(channel->events, cq); unread > 0; --unread)
      take_event(channel->fd);
  }
  if (own(cq).parent != nullptr) --own(cq).parent->children;
  return destroy(&own(cq), &own(cq->context).children);
}

int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** cq, void** cq_context) {
  const std::lock_guard lock(world().mutex);
  if (!take_event(channel->fd)) return -1;
  std::deque<ibv_cq*>& events = static_cast<Channel*>(channel)->events;
  *cq = events.front();
  events.pop_front();
  *cq_context = (*cq)->cq_context;
  ++own(*cq).unacknowledged_events;
  return 0;
}

void ibv_ack_cq_events(ibv_cq* cq, unsigned nevents) {
  const std::lock_guard lock(world().mutex);
  own(cq).unacknowledged_events -= static_cast<int>(nevents);
}

ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* qp_init_attr) {
  const std::lock_guard lock(world().mutex);
  if (injected_error(__func__) != 0) return nullptr;
  const Device& spec = own(pd->context).spec();
  const ibv_qp_cap& wanted = qp_init_attr->cap;
  const bool is_reliable = qp_init_attr->qp_type == IBV_QPT_RC && spec.max_reads > 0;
  if ((qp_init_attr->qp_type != IBV_QPT_UD && !is_reliable) ||
      wanted.max_inline_data > spec.max_inline_bytes ||
      static_cast<int>(std::max(wanted.max_send_wr, wanted.max_recv_wr)) > spec.max_queue_depth) {
    return refuse(EINVAL);
  }
  auto* pair = create<QueuePair>(&own(pd).children);
  pair->context = pd->context;
  pair->pd = pd;
  pair->send_cq = qp_init_attr->send_cq;
  pair->recv_cq = qp_init_attr->recv_cq;
  pair->qp_num = world().next_number++;
  pair->qp_type = qp_init_attr->qp_type;
  pair->limits = wanted;
  if (is_reliable) {
    own(pair->send_cq).is_for_reliable_pair = true;
    ++world().script.counts.reliable_pairs;
    ++world().script.counts.reliable_pairs_made;
  }
  ++own(pair->send_cq).children;
  ++own(pair->recv_cq).children;
  return world().pairs[pair->qp_num] = pair;
}

ibv_qp_ex* ibv_qp_to_qp_ex(ibv_qp* qp) { return own(qp).builder ? &*own(qp).builder : nullptr; }

int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attr, int attr_mask) {
  const std::lock_guard lock(world().mutex);
  if (const int error = injected_error(__func__)) return error;
  if (qp->qp_type == IBV_QPT_RC) return modify_reliable(own(qp), *attr, attr_mask);
  int fields = IBV_QP_STATE;
  if (attr->qp_state == IBV_QPS_INIT) fields |= IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY;
  if (attr->qp_state == IBV_QPS_RTS) fields |= IBV_QP_SQ_PSN;
  if (!require(attr->qp_state == qp->state + 1 && attr_mask == fields, "a bad transition")) {
    return EINVAL;
  }
  if (attr->qp_state == IBV_QPS_INIT) {
    if (attr->qkey >> 31 != 0) return EPERM;
    own(qp).port_number = attr->port_num;
    own(qp).pkey_index = attr->pkey_index;
    own(qp).qkey = attr->qkey;
  }
  qp->state = attr->qp_state;
  return 0;
}

int ibv_destroy_qp(ibv_qp* qp) {
  const std::lock_guard lock(world().mutex);
  require(own(qp).unacknowledged_events == 0, "an unacknowledged event blocks ibv_destroy_qp");
  if (!require(own(qp).bound_windows == 0, "a queue pair was destroyed under a window"))
    return EBUSY;
  if (qp->qp_type == IBV_QPT_RC) --world().script.counts.reliable_pairs;
  const auto is_its_event = [qp](const ibv_async_event& event) {
    return names_pair(event) && event.element.qp == qp;
  };
  for (auto unread = std::erase_if(own(qp->context).events, is_its_event); unread > 0; --unread) {
    take_event(qp->context->async_fd);
  }
  std::erase_if(own(qp->send_cq).entries, [qp](const auto& entry) { return entry.pair == qp; });
  --own(qp->send_cq).children;
  --own(qp->recv_cq).children;
  world().pairs.erase(qp->qp_num);
  return destroy(&own(qp), &own(qp->pd).children);
}

ibv_ah* ibv_create_ah(ibv_pd* pd, ibv_ah_attr* attr) {
  std::unique_lock lock(world().mutex);
  Script& script = world().script;
  const RawGid gid = std::to_array(attr->grh.dgid.raw);
  world().gids_unblocked.wait(lock, [&] { return !script.blocked_gids.contains(gid); });
  if (script.unreachable_gids.contains(gid)) return refuse(ETIMEDOUT);
  if (injected_error(__func__) != 0) return nullptr;
  const Port* port = find_port(pd->context, attr->port_num);
  if (port == nullptr ||
      !require(attr->is_global != 0 || (port->is_infiniband && !port->requires_grh),
               "this port requires a GRH") ||
      !require(attr->dlid != 0 || !port->is_infiniband, "InfiniBand requires a LID")) {
    return refuse(EINVAL);
  }
  auto* handle = create<AddressHandle>(&own(pd).children);
  handle->context = pd->context;
  handle->pd = pd;
  handle->attributes = *attr;
  world().handles.insert(handle);
  ++script.counts.address_handles_made;
  ++script.counts.address_handles;
  return handle;
}

int ibv_destroy_ah(ibv_ah* ah) {
  const std::lock_guard lock(world().mutex);
  require(!is_in_use([ah](const Send& send) { return send.request.wr.ud.ah == ah; }),
          "an address handle was destroyed under a send");
  world().handles.erase(ah);
  --world().script.counts.address_handles;
  return destroy(static_cast<AddressHandle*>(ah), &own(ah->pd).children);
}
