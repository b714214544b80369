#include "core/parallel.h"

#include <pthread.h>
#include <sched.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <fstream>
#include <mutex>
#include <system_error>
#include <thread>

#include "core/fork.h"
#include "core/interrupt.h"
#include "core/openmp_team.h"
#include "voxlace/error.h"

// OpenMP runtimes hang in a forked child, which is how data loaders start; hence a pool of our own.

namespace voxlace {
namespace {

constexpr int kMaxThreads = 1024;

/// Operators follow one another closely, and waking a sleeping thread costs more than a small one.
constexpr std::chrono::microseconds kSpinTime{100};
/// How long the caller waits for other threads before it looks for an interrupt.
constexpr std::chrono::milliseconds kWaitTime{20};

int usable_cores() {
  auto cores = static_cast<std::int64_t>(std::thread::hardware_concurrency());
#ifdef __linux__
  if (cpu_set_t set; sched_getaffinity(0, sizeof set, &set) == 0) cores = CPU_COUNT(&set);
  std::int64_t quota = 0;
  std::int64_t period = 0;
  if (std::ifstream limit("/sys/fs/cgroup/cpu.max"); limit >> quota >> period && period > 0) {
    cores = std::min(cores, (quota + period - 1) / period);
  }
#endif
  return static_cast<int>(std::clamp<std::int64_t>(cores, 1, kMaxThreads));
}

std::atomic<int>& thread_count() {
  const ForkGuard guard;
  static std::atomic<int> count = usable_cores();
  return count;
}

struct Job {
  std::int64_t tasks;
  int threads;
  detail::TaskFunction function;
  const void* closure;
  std::atomic<std::int64_t> next = 0;
  std::atomic<bool> failed = false;
  std::exception_ptr error{};

  void work(int thread) noexcept {
    const CancellationScope scope(failed);
    attempt([&] {
      for (std::int64_t task = next++; task < tasks; task = next++) {
        check_interrupt();
        function(closure, task, thread);
      }
    });
  }

  template <class Step>
  void attempt(const Step& step) noexcept {
    try {
      step();
    } catch (...) {
      next = tasks;
      if (!failed.exchange(true)) error = std::current_exception();
    }
  }
};

template <class Condition>
void spin_until(const Condition& condition, std::chrono::microseconds time = kSpinTime) {
  const auto deadline = std::chrono::steady_clock::now() + time;
  while (!condition() && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
}

/// The caller works too, and waits only for workers that joined in time.
class Pool {
 public:
  void run(Job& job) {
    if (busy_.exchange(true)) return job.work(0);
    if (!run_on_team(job)) run_on_workers(job);
    busy_ = false;
  }

 private:
  /// The caller, thread 0, goes to OpenMP's barrier last, since no interrupt would reach it there.
  static bool run_on_team(Job& job) {
    std::atomic<int> working = 0;
    return run_on_openmp_team([&](int thread) {
      if (thread >= job.threads) return;
      ++working;
      job.work(thread);
      --working;
      if (thread != 0) return;
      spin_until([&] { return working == 0; }, kWaitTime);
      while (working != 0) {
        job.attempt(check_interrupt);
        std::this_thread::sleep_for(kSpinTime);
      }
    });
  }

  void run_on_workers(Job& job) {
    grow(job.threads - 1);
    {
      const std::scoped_lock lock(mutex_);
      job_ = &job;
      ++generation_;
    }
    job_posted_.notify_all();
    job.work(0);
    spin_until([&] { return working_ == 0; });
    std::unique_lock lock(mutex_);
    job_ = nullptr;
    while (!workers_left_.wait_for(lock, kWaitTime, [&] { return working_ == 0; })) {
      lock.unlock();
      job.attempt(check_interrupt);
      lock.lock();
    }
  }

  void grow(int workers) noexcept {
    try {
      for (; workers_ < workers; ++workers_) std::thread(&Pool::serve, this, workers_ + 1).detach();
    } catch (const std::exception&) {
      return;  // The system allows no more threads; those that exist do the work.
    }
  }

  void serve(int thread) {
    for (std::uint64_t seen = 0;;) {
      spin_until([&] { return generation_ != seen; });
      std::unique_lock lock(mutex_);
      job_posted_.wait(lock, [&] { return generation_ != seen; });
      seen = generation_;
      Job* job = job_;
      if (job == nullptr || thread >= job->threads) continue;
      ++working_;
      lock.unlock();
      job->work(thread);
      lock.lock();
      if (--working_ == 0) workers_left_.notify_one();
    }
  }

  std::mutex mutex_;
  std::condition_variable job_posted_;
  std::condition_variable workers_left_;
  Job* job_ = nullptr;
  std::atomic<std::uint64_t> generation_ = 0;
  std::atomic<int> working_ = 0;
  std::atomic<bool> busy_ = false;
  int workers_ = 0;
};

/// Never destroyed, as its workers never end. A forked child has none of them, and starts anew.
Pool& pool() {
  static Pool* current = [] {
    pthread_atfork(nullptr, nullptr, [] { current = new Pool; });
    return new Pool;
  }();
  return *current;
}

// Made while the library loads, when no fork can interrupt it.
// NOLINTNEXTLINE(bugprone-throwing-static-initialization)
[[maybe_unused]] const Pool& kFirstPool = pool();

}  // namespace

int get_num_threads() { return thread_count(); }

void set_num_threads(int count) {
  if (count < 1 || count > kMaxThreads) {
    fail<ValueError>("set_num_threads", "count must be from 1 to ", kMaxThreads, ", but is ",
                     count);
  }
  thread_count() = count;
}

void detail::run_tasks(std::int64_t tasks, int max_threads, TaskFunction function,
                       const void* closure) {
  Job job{tasks, static_cast<int>(std::min<std::int64_t>(max_threads, tasks)), function, closure};
  if (job.threads > 1) {
    pool().run(job);
  } else {
    job.work(0);
  }
  if (job.error) std::rethrow_exception(job.error);
}

}  // namespace voxlace
