#pragma once

namespace voxlace {

/// Lets a program end a long call, as on Ctrl-C. A thread that is computing, reading or writing
/// calls `handler` about ten times a second, and what that throws comes out of the call. The
/// library's own threads call it too. Work that is queued on a GPU runs to its end.
void set_interrupt_handler(void (*handler)());

}  // namespace voxlace
