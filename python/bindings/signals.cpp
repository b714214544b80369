#include <pthread.h>

#include <atomic>

#include "bindings.h"
#include "voxlace/interrupt.h"

// Python runs its signal handlers between bytecodes, and so never during one of our calls.

namespace voxlace::python {
namespace {

/// Python handles signals on this thread alone.
std::atomic<unsigned long> main_thread;

void handle_signals() {
  if (PyThread_get_thread_ident() != main_thread) return;
  if (const nb::gil_scoped_acquire gil; gil && PyErr_CheckSignals() != 0) throw nb::python_error();
}

void bind(nb::module_& /*module*/) {
  main_thread = nb::cast<unsigned long>(
      nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  pthread_atfork(nullptr, nullptr, [] { main_thread = PyThread_get_thread_ident(); });
  set_interrupt_handler(handle_signals);
}

const Subject subject(bind);

}  // namespace
}  // namespace voxlace::python
