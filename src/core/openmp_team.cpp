#include "core/openmp_team.h"

#include <dlfcn.h>

#include <fstream>
#include <sstream>
#include <string>

#include "core/fork.h"
#include "voxlace/device.h"
#include "voxlace/openmp.h"

namespace voxlace {
namespace {

thread_local bool is_preferred = false;

/// The process's own flags tell, even if it forked before this library was loaded.
bool may_be_forked() {
  constexpr unsigned kForkedWithoutExec = 0x40;
  constexpr int kFieldsBeforeFlags = 6;
  std::string status;
  std::getline(std::ifstream("/proc/self/stat"), status, '\0');
  std::istringstream after_name(status.substr(status.rfind(')') + 1));
  for (int i = 0; i < kFieldsBeforeFlags; ++i) after_name >> status;
  unsigned flags = 0;
  return !(after_name >> flags) || (flags & kForkedWithoutExec) != 0;
}

template <class Function>
Function* loaded(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
}

/// GCC's entry points, which LLVM's and Intel's runtimes have too.
struct Runtime {
  using Parallel = void(void (*body)(void*), void* data, unsigned threads, unsigned flags);

  Parallel* parallel = loaded<Parallel>("GOMP_parallel");
  int (*team_size)() = loaded<int()>("omp_get_max_threads");
  int (*thread_number)() = loaded<int()>("omp_get_thread_num");
  bool is_loaded = parallel && team_size && thread_number;
  bool was_forked = may_be_forked();

  /// In a forked child, a runtime waits for ever for its parent's threads.
  [[nodiscard]] bool is_usable() const {
    return is_loaded && !was_forked && fork_generation() == 1;
  }
};

const Runtime& runtime() {
  const ForkGuard guard;
  static const Runtime found;
  return found;
}

}  // namespace

void prefer_openmp_threads(bool prefer) { is_preferred = prefer; }

bool run_on_openmp_team(const std::function<void(int)>& work) {
  if (!is_preferred || !runtime().is_usable()) return false;
  // Half, since a team often has one thread for each core, and a core two processors.
  const int size = runtime().team_size();
  if (size == 1 || 2 * size < get_num_threads()) return false;
  auto member = [&] { work(runtime().thread_number()); };
  // Always the whole team: asking for fewer would end the others' threads.
  runtime().parallel([](void* data) { (*static_cast<decltype(member)*>(data))(); }, &member, 0, 0);
  return true;
}

}  // namespace voxlace
