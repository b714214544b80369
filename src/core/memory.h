#pragma once

#include <memory>

#include "voxlace/context.h"

namespace voxlace {

/// Faulting in fresh memory by 4 KiB pages can take longer than the layer that fills it.
void advise_huge_pages(void* block, std::size_t bytes);

/// Aligned blocks straight from the heap, on huge pages where they are large.
[[nodiscard]] std::shared_ptr<Allocator> heap_allocator();

/// The heap, with a bounded amount of large blocks kept for reuse.
[[nodiscard]] std::shared_ptr<Allocator> default_host_allocator();

/// Keeps blocks of `source` for reuse. A released block serves only the stream that it served
/// before, so queued work may still use it. Requests under `smallest_pooled` go straight through.
[[nodiscard]] std::shared_ptr<Allocator> make_pool_over(std::shared_ptr<Allocator> source,
                                                        std::size_t smallest_pooled);

}  // namespace voxlace
