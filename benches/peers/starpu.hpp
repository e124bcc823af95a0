// What the StarPU peers share.
//
// The first run lets StarPU find the dependencies. A replay submits kept tasks, whose edges are declared.
// No one setting suits every shape, so each figure is measured with the one that wins a short trial.
#pragma once

#include <starpu.h>

#include <climits>
#include <optional>

#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "dependencies.hpp"
#include "host.hpp"
#include "measure.hpp"

struct Setting {
  const char* policy;
  uint32_t workers;
  // Workers that sleep until all is submitted do not contend with the submitting thread.
  bool pauses;
};

inline void check_starpu(int status, const char* call) {
  if (status != 0) throw std::runtime_error(call + (" gave error " + std::to_string(status)));
}

// `Workers` says where tasks run. It is constructed once StarPU has started, and has these static members:
//
//     TRIAL_NODES               the most tasks in a trial
//     counts(threads)           the numbers of workers to try
//     configure(conf, count)    asks for that many workers
//     configure(codelet)        gives the codelet its function
template <class Workers>
class StarPu {
 public:
  StarPu(const Workload& workload, const Setting& setting)
      : workload(workload), pauses(setting.pauses), buffers(workload.buffers), handles(workload.buffers) {
    starpu_conf conf;
    check_starpu(starpu_conf_init(&conf), "starpu_conf_init");
    conf.sched_policy_name = setting.policy;
    conf.ncpus = conf.ncuda = conf.nopencl = 0;
    Workers::configure(conf, static_cast<int>(setting.workers));
    check_starpu(starpu_init(&conf), "starpu_init");
    workers.emplace();
    for (uint32_t reads = 0; reads <= MOST_READS; reads++) {
      starpu_codelet& codelet = codelets[reads];
      starpu_codelet_init(&codelet);
      codelet.nbuffers = static_cast<int>(1 + reads);
      codelet.modes[0] = STARPU_RW;
      std::fill_n(codelet.modes + 1, reads, STARPU_R);
      Workers::configure(codelet);
    }
    for (uint32_t buffer = 0; buffer < workload.buffers; buffer++) {
      const auto address = reinterpret_cast<uintptr_t>(&buffers[buffer]);
      starpu_variable_data_register(&handles[buffer], STARPU_MAIN_RAM, address, sizeof(uint64_t));
    }
    keep_tasks();
  }

  StarPu(const StarPu&) = delete;
  StarPu& operator=(const StarPu&) = delete;

  ~StarPu() {
    for (starpu_task* task : kept) starpu_task_destroy(task);
    for (starpu_data_handle_t handle : handles) starpu_data_unregister(handle);
    starpu_shutdown();
  }

  void set(const Values& values) {
    const unsigned memory = starpu_worker_get_memory_node(0);
    for (uint32_t buffer = 0; buffer < workload.buffers; buffer++) {
      check_starpu(starpu_data_acquire(handles[buffer], STARPU_W), "starpu_data_acquire");
      buffers[buffer] = values[buffer];
      starpu_data_release(handles[buffer]);
      // The other peers' uploads are not timed either.
      check_starpu(starpu_data_fetch_on_node(handles[buffer], memory, 0), "starpu_data_fetch_on_node");
    }
  }

  Values get() {
    for (starpu_data_handle_t handle : handles) {
      check_starpu(starpu_data_acquire(handle, STARPU_R), "starpu_data_acquire");
      starpu_data_release(handle);
    }
    return buffers.get();
  }

  void first() {
    run([&](const Task& task) { return create(task); });
  }

  void replay() {
    run([&](const Task& task) { return kept[task.id]; });
  }

  static void discard() {}

 private:
  // `starpu_task_insert` would also parse its arguments and copy them.
  starpu_task* create(const Task& task) {
    starpu_task* job = starpu_task_create();
    job->cl = &codelets[task.read_count];
    job->cl_arg = const_cast<Task*>(&task);
    job->handles[0] = handles[task.write];
    for (uint32_t slot = 0; slot < task.read_count; slot++) {
      job->handles[1 + slot] = handles[task.reads[slot]];
    }
    return job;
  }

  void keep_tasks() {
    Dependencies dependencies(workload);
    std::vector<starpu_task*> earlier;
    for (const Task& task : workload.tasks) {
      starpu_task* job = create(task);
      job->destroy = 0;
      job->sequential_consistency = 0;
      const std::vector<uint32_t>& ids = dependencies.add(task);
      earlier.resize(ids.size());
      std::transform(ids.begin(), ids.end(), earlier.begin(), [&](uint32_t id) { return kept[id]; });
      starpu_task_declare_deps_array(job, static_cast<unsigned>(earlier.size()), earlier.data());
      kept.push_back(job);
    }
  }

  template <class TaskFor>
  void run(TaskFor task_for) {
    if (pauses) starpu_pause();
    int status = 0;
    for (size_t id = 0; id < workload.tasks.size() && status == 0; id++) {
      status = starpu_task_submit(task_for(workload.tasks[id]));
    }
    if (pauses) starpu_resume();
    check_starpu(starpu_task_wait_for_all(), "starpu_task_wait_for_all");
    check_starpu(status, "starpu_task_submit");
  }

  const Workload& workload;
  bool pauses;
  HostBuffers buffers;
  std::vector<starpu_data_handle_t> handles;
  std::optional<Workers> workers;
  starpu_codelet codelets[MOST_READS + 1];
  std::vector<starpu_task*> kept;
};

template <class Workers>
Times measure_setting(const Workload& workload, const Setting& setting, uint32_t rounds) {
  StarPu<Workers> peer(workload, setting);
  return measure(peer, workload, rounds);
}

struct Trial {
  Setting setting;
  Times times;
};

template <class Workers>
std::vector<Trial> try_settings(const Options& options) {
  const Workload workload(options.shape, std::min(options.nodes, Workers::TRIAL_NODES), options.work);
  std::vector<Trial> trials;
  for (const char* policy : {"eager", "lws", "ws"}) {
    for (uint32_t workers : Workers::counts(options.threads)) {
      for (bool pauses : {false, true}) {
        const Setting setting{policy, workers, pauses};
        trials.push_back({setting, measure_setting<Workers>(workload, setting, 3)});
      }
    }
  }
  return trials;
}

template <class Workers>
int run_starpu(const char* name, int argc, char** argv) {
#ifdef __GLIBC__
  // Otherwise each round returns its tasks' memory to the system, and the next pays for page faults.
  mallopt(M_TRIM_THRESHOLD, INT_MAX);
#endif
  // Neither of these replaces a value that the user has set.
  setenv("STARPU_SILENT", "1", 0);
  // Otherwise StarPU binds its workers to cores outside those that benches/compare allows it.
  setenv("STARPU_WORKERS_GETBIND", "1", 0);
  return run_program(name, argc, argv, [&](const Arguments& words) {
    const Options options = parse_options(words);
    const uint32_t rounds = repeats();
    const Workload workload(options.shape, options.nodes, options.work);
    const std::vector<Trial> trials = try_settings<Workers>(options);
    const auto best = [&](const char* label, double Times::*figure) {
      const auto faster = [&](const Trial& a, const Trial& b) { return a.times.*figure < b.times.*figure; };
      const Setting& setting = std::min_element(trials.begin(), trials.end(), faster)->setting;
      std::fprintf(stderr, "%s, %s: policy=%s workers=%u pauses=%d\n", name, label, setting.policy,
                   setting.workers, setting.pauses);
      return measure_setting<Workers>(workload, setting, rounds);
    };
    const Times a = best("first", &Times::first);
    const Times b = best("replay", &Times::replay);
    // A trial can mislead, so each figure is the better of the two settings'.
    report(name, options, workload, {std::min(a.first, b.first), std::min(a.replay, b.replay)});
  });
}
