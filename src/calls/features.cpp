#include "calls/call.h"
#include "voxlace/convolution.h"
#include "voxlace/normalized_convolution.h"
#include "voxlace/pooling.h"

// The primitives on features, under the names and with the arguments that they have in Python.

namespace voxlace::calls {
namespace {

PoolMode pool_mode(Call& call) { return call.choice<PoolMode>("mode", {"sum", "avg", "max"}); }

void give(const Call& call, const ReducedRows& rows) { call.give({rows.values, rows.winners}); }

void call_convolve(Call& call) {
  const KernelRelation relation = call.relation();
  const Array feats = call.array();
  const Array weight = call.array();
  const Array bias = call.array();
  call.give({convolve(call.ctx, relation, feats, weight, bias, call.integer("groups"))});
}

void call_weight_grad(Call& call) {
  const KernelRelation relation = call.relation();
  const Array feats = call.array();
  const Array grad = call.array();
  const auto dtype = call.optional_dtype("dtype");
  call.give({convolve_weight_grad(call.ctx, relation, feats, grad, dtype, call.integer("groups"))});
}

void call_normalized_convolve(Call& call) {
  const KernelRelation relation = call.relation();
  const Array feats = call.array();
  const Array weight = call.array();
  const Array bias = call.array();
  call.give({normalized_convolve(call.ctx, relation, feats, weight, bias, call.real("eps"))});
}

void call_pool(Call& call) {
  const KernelRelation relation = call.relation();
  const Array feats = call.array();
  const PoolMode mode = pool_mode(call);
  const Array tent = call.flag("tent") ? tent_weights(call.ctx, relation.spec().stride) : Array();
  call.give({pool_features(call.ctx, relation, feats, mode, tent)});
}

void call_max_pool(Call& call) {
  const KernelRelation relation = call.relation();
  give(call, max_pool_with_winners(call.ctx, relation, call.array()));
}

void call_to_winners(Call& call) {
  const KernelRelation relation = call.relation();
  const Array grad = call.array();
  call.give({max_pool_grad(call.ctx, relation, grad, call.array())});
}

void call_global_pool(Call& call) {
  const CoordinateSet set = call.cells();
  const Array feats = call.array();
  const PoolMode mode = pool_mode(call);
  call.give({global_pool(call.ctx, set, feats, mode, call.integer("batch_size"))});
}

void call_global_max_pool(Call& call) {
  const CoordinateSet set = call.cells();
  const Array feats = call.array();
  give(call, global_max_pool_with_winners(call.ctx, set, feats, call.integer("batch_size")));
}

template <BroadcastMode Mode>
void call_broadcast(Call& call) {
  const CoordinateSet set = call.cells();
  const Array feats = Mode == BroadcastMode::copy ? Array() : call.array();
  call.give({broadcast(call.ctx, set, call.array(), Mode, feats)});
}

void call_zero_padding(Call& call) {
  const CoordinateSet set = call.cells();
  call.give({zero_padding(call.ctx, set, call.array())});
}

void call_gather_rows(Call& call) {
  const RowMap map = call.row_map();
  call.give({gather_rows(call.ctx, map, call.array())});
}

ReducedRows reduced(Call& call) {
  const RowMap map = call.row_map();
  const Array feats = call.array();
  return reduce_rows(call.ctx, map, feats,
                     call.choice<Reduction>("reduction", {"sum", "mean", "max", "first"}));
}

constexpr Entry kCalls[] = {
    {"convolve", call_convolve},
    {"convolve_weight_grad", call_weight_grad},
    {"normalized_convolve", call_normalized_convolve},
    {"pool", call_pool},
    {"max_pool_with_winners", call_max_pool},
    {"to_winners", call_to_winners},
    {"global_pool", call_global_pool},
    {"global_max_pool_with_winners", call_global_max_pool},
    {"broadcast", call_broadcast<BroadcastMode::copy>},
    {"broadcast_add", call_broadcast<BroadcastMode::add>},
    {"broadcast_mul", call_broadcast<BroadcastMode::mul>},
    {"zero_padding", call_zero_padding},
    {"gather_rows", call_gather_rows},
    {"reduce_rows", [](Call& call) { call.give({reduced(call).values}); }},
    {"reduce_rows_with_winners", [](Call& call) { give(call, reduced(call)); }},
};

}  // namespace

std::span<const Entry> feature_calls() { return kCalls; }

}  // namespace voxlace::calls
