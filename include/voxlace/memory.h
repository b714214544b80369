#pragma once

namespace voxlace {

/// Contexts on the CPU that have no allocator of their own share up to 256 MiB of released blocks,
/// for as long as any large array of theirs lives. This returns those to the system now.
void release_idle_memory();

}  // namespace voxlace
