//! Placement policies give valid, repeatable and short schedules, and DAG files are read faithfully.

use clflow::file::dag::{Dag, DagError, Processor};
use clflow::plan::policy::{
    self, Budget, Heft, Peft, Policy, Problem, ProblemError, Refine, RoundRobin, ScheduleError,
};
use fastrand::Rng;
use serde_json::{Value, json};

const NEVER: f64 = f64::INFINITY;

fn small_budget() -> Budget {
    Budget::from_micros(600.0)
}

fn connect_all(problem: &mut Problem, bandwidth: f64, latency: f64) {
    for from in 0..problem.processors() {
        (0..problem.processors()).for_each(|to| problem.set_link(from, to, bandwidth, latency));
    }
}

/// Tasks count from 1, as in the papers.
fn published(costs: [[u8; 3]; 10], edges: [(usize, usize, u8); 15]) -> Problem {
    let mut problem = Problem::new(3);
    connect_all(&mut problem, 1.0, 0.0);
    for costs in costs {
        problem.add_task(&costs.map(f64::from));
    }
    edges.into_iter().for_each(|(from, to, data)| problem.add_edge(from - 1, to - 1, data.into()));
    problem
}

/// The example of Topcuoglu, Hariri and Wu, IEEE TPDS 13(3), 2002, doi:10.1109/71.993206.
#[rustfmt::skip]
fn heft_example() -> Problem {
    published(
        [[14, 16, 9], [13, 19, 18], [11, 13, 19], [13, 8, 17], [12, 13, 10],
         [13, 16, 9], [7, 15, 11], [5, 11, 14], [18, 12, 20], [21, 7, 16]],
        [(1, 2, 18), (1, 3, 12), (1, 4, 9), (1, 5, 11), (1, 6, 14), (2, 8, 19), (2, 9, 16), (3, 7, 23),
         (4, 8, 27), (4, 9, 23), (5, 9, 13), (6, 8, 15), (7, 10, 17), (8, 10, 11), (9, 10, 13)],
    )
}

/// The example of Arabnejad and Barbosa, IEEE TPDS 25(3), 2014, doi:10.1109/TPDS.2013.57.
#[rustfmt::skip]
fn peft_example() -> Problem {
    published(
        [[22, 21, 36], [22, 18, 18], [32, 27, 43], [7, 10, 4], [29, 27, 35],
         [26, 17, 24], [14, 25, 30], [29, 23, 36], [15, 21, 8], [13, 16, 33]],
        [(1, 2, 17), (1, 3, 31), (1, 4, 29), (1, 5, 13), (1, 6, 7), (2, 8, 3), (2, 9, 30), (3, 7, 16),
         (4, 8, 11), (4, 9, 7), (5, 9, 57), (6, 8, 5), (7, 10, 9), (8, 10, 42), (9, 10, 7)],
    )
}

/// Has zero and infinite costs, one-way links, unlimited processors, priorities and repeated edges, and
/// its tasks are not declared in topological order.
fn awkward(seed: u64) -> Problem {
    let mut random = Rng::with_seed(seed);
    let (processors, tasks) = (random.usize(1..5), random.usize(..30));
    let scale = [1e-9, 1.0, 1e12][random.usize(..3)];
    let mut problem = Problem::new(processors);
    for from in 0..processors {
        for to in 0..processors {
            let bandwidth = [0.3, 7.0, f64::INFINITY][random.usize(..3)];
            problem.set_link(from, to, bandwidth, f64::from(random.u8(..3)) * scale);
        }
        if random.u8(..5) == 0 {
            problem.set_unlimited(from);
        }
    }
    for _ in 0..tasks {
        let able = random.usize(..processors);
        let cost = |processor| match random.u8(..8) {
            0 => 0.0,
            1 | 2 if processor != able => NEVER,
            _ => random.f64() * 20.0 * scale,
        };
        let task = problem.add_task(&(0..processors).map(cost).collect::<Vec<_>>());
        problem.set_priority(task, if seed.is_multiple_of(4) { random.i32(-1..2) } else { 0 });
    }
    let mut order: Vec<_> = (0..tasks).collect();
    random.shuffle(&mut order);
    for at in 1..tasks {
        for _ in 0..random.u8(..4) {
            problem.add_edge(order[random.usize(..at)], order[at], f64::from(random.u8(..10)) * scale);
        }
    }
    problem
}

#[test]
fn heft_and_peft_give_the_published_makespans() {
    assert_eq!(Heft.schedule(&heft_example(), Budget::NONE).makespan(), 80.0);
    assert_eq!(Heft.schedule(&peft_example(), Budget::NONE).makespan(), 133.0);
    assert_eq!(Peft.schedule(&peft_example(), Budget::NONE).makespan(), 122.0);
}

#[test]
fn the_default_finds_the_optimum_of_the_published_examples() {
    assert_eq!(Refine.schedule(&heft_example(), Budget::DEFAULT).makespan(), 73.0);
    assert_eq!(Refine.schedule(&peft_example(), Budget::DEFAULT).makespan(), 113.0);
}

#[test]
fn every_policy_is_valid_repeatable_and_above_the_lower_bound() {
    for seed in 0..200 {
        let problem = awkward(seed);
        assert_eq!(problem.validate(), Ok(()));
        let bound = problem.lower_bound();
        let [default, heft, ..] = policy::NAMES.map(|name| {
            let policy = policy::by_name(name).unwrap();
            let schedule = policy.schedule(&problem, small_budget());
            assert_eq!(schedule.check(&problem), Ok(()), "{name}, seed {seed}");
            assert_eq!(schedule, policy.schedule(&problem, small_budget()), "{name}, seed {seed}");
            assert!(bound <= schedule.makespan() * (1.0 + 1e-9), "{name}, seed {seed}");
            schedule.makespan()
        });
        let unsearched = Refine.schedule(&problem, Budget::NONE).makespan();
        assert!(default <= unsearched && unsearched <= heft, "seed {seed}");
    }
}

#[test]
fn adding_a_slow_processor_never_lengthens_the_default_list_schedule() {
    let build = |seed, speeds: &[f64]| {
        let mut random = Rng::with_seed(seed);
        let mut problem = Problem::new(speeds.len());
        connect_all(&mut problem, 1.0, 2.0);
        for task in 0..40 {
            let work = 1.0 + 9.0 * random.f64();
            problem.add_task(&speeds.iter().map(|speed| work / speed).collect::<Vec<_>>());
            for _ in 0..task.min(random.usize(..3)) {
                problem.add_edge(random.usize(..task), task, 20.0 * random.f64());
            }
        }
        Refine.schedule(&problem, Budget::NONE).makespan()
    };
    for seed in 0..40 {
        assert!(build(seed, &[0.2, 1.0]) <= build(seed, &[1.0]) * (1.0 + 1e-12), "seed {seed}");
        assert!(build(seed, &[1.0, 0.2, 0.9]) <= build(seed, &[1.0, 0.9]) * (1.0 + 1e-12), "seed {seed}");
    }
}

#[test]
fn an_urgent_task_and_its_ancestors_go_first() {
    let mut problem = Problem::new(2);
    for cost in [9.0, 8.0, 7.0, 7.0, 6.0, 5.0] {
        problem.add_task(&[cost, cost * 1.5]);
    }
    let (ancestor, urgent) = (problem.add_task(&[1.0, NEVER]), problem.add_task(&[1.0, NEVER]));
    problem.add_edge(ancestor, urgent, 0.0);
    problem.set_priority(urgent, 3);
    for name in policy::NAMES {
        let schedule = policy::by_name(name).unwrap().schedule(&problem, small_budget());
        assert_eq!(schedule.tasks[urgent].end, 2.0, "{name}");
    }
}

#[test]
fn an_unlimited_processor_runs_tasks_at_once_and_an_empty_edge_pays_latency() {
    let mut problem = Problem::new(2);
    problem.set_unlimited(0);
    problem.set_link(1, 0, f64::INFINITY, 5.0);
    let kernel = problem.add_task(&[NEVER, 1.0]);
    for _ in 0..10 {
        let task = problem.add_task(&[2.0, NEVER]);
        problem.add_edge(kernel, task, 0.0);
    }
    assert_eq!(Refine.schedule(&problem, Budget::DEFAULT).makespan(), 8.0);
}

#[test]
fn round_robin_takes_turns_among_the_tasks_that_have_a_choice() {
    let mut problem = Problem::new(3);
    for _ in 0..3 {
        problem.add_task(&[1.0, 50.0, NEVER]);
        problem.add_task(&[NEVER, NEVER, 1.0]);
    }
    let schedule = RoundRobin.schedule(&problem, Budget::NONE);
    assert!(schedule.tasks.iter().map(|placed| placed.processor).eq([0, 2, 1, 2, 0, 2]));
}

#[test]
fn the_lower_bound_weighs_processors_by_speed() {
    let mut problem = Problem::new(2);
    for _ in 0..40 {
        problem.add_task(&[1.0, 3.0]);
    }
    assert!((problem.lower_bound() - 30.0).abs() < 1e-9);
}

#[test]
fn a_long_chain_needs_no_deep_stack() {
    let mut problem = Problem::new(2);
    problem.add_task(&[1.0, 2.0]);
    for task in 1..50_000 {
        problem.add_task(&[1.0, 2.0]);
        problem.add_edge(task, task - 1, 1.0);
    }
    assert_eq!(Refine.schedule(&problem, Budget::NONE).makespan(), 50_000.0);
    problem.add_edge(0, 49_999, 0.0);
    assert!(matches!(problem.validate(), Err(ProblemError::Cycle(cycle)) if cycle.len() == 50_000));
}

#[test]
fn validation_names_the_cycle_or_the_task_that_can_run_nowhere() {
    let mut problem = heft_example();
    problem.add_edge(6, 0, 0.0);
    assert_eq!(problem.validate(), Err(ProblemError::Cycle(vec![0, 2, 6])));
    problem.add_task(&[NEVER; 3]);
    assert_eq!(problem.validate(), Err(ProblemError::Nowhere(10)));
}

#[test]
fn the_check_finds_each_broken_rule() {
    let mut problem = Problem::new(2);
    problem.set_link(0, 1, 1.0, 1.0);
    for costs in [[2.0, NEVER], [2.0, 2.0], [2.0, NEVER]] {
        problem.add_task(&costs);
    }
    problem.add_edge(0, 1, 1.0);
    let moved = |task: usize, processor, start, end| {
        let mut schedule = Heft.schedule(&problem, Budget::NONE);
        schedule.tasks[task] = policy::Placed { processor, start, end };
        schedule.check(&problem)
    };
    assert_eq!(moved(1, 1, 4.0, 6.0), Ok(()));
    assert_eq!(moved(1, 1, 3.9, 5.9), Err(ScheduleError::Precedence(0, 1)));
    assert_eq!(moved(1, 1, 4.0, 5.0), Err(ScheduleError::Duration(1)));
    assert_eq!(moved(2, 1, 9.0, 11.0), Err(ScheduleError::Processor(2, 1)));
    assert_eq!(moved(2, 0, 1.0, 3.0), Err(ScheduleError::Overlap(0, 2)));
    assert_eq!(policy::Schedule::default().check(&problem), Err(ScheduleError::Count(0, 3)));
}

#[test]
fn an_unknown_policy_gets_a_suggestion() {
    assert!(policy::by_name("roundrobin").unwrap_err().to_string().contains("did you mean `round-robin`?"));
}

fn load(text: impl ToString, processors: Option<&[Processor]>) -> Result<Dag, DagError> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text.to_string()).unwrap();
    processors.map_or_else(|| Dag::load(&file), |processors| Dag::load_on(&file, processors))
}

fn instance() -> Value {
    json!({"processors": ["cpu", "g\"pu"], "bandwidth": [[0, 4], [4, null]],
           "tasks": [{"name": "filter", "cost": [9, 1]}, {"name": "decode", "cost": [2, 5]}],
           "edges": [{"from": "decode", "to": "filter", "data": 6}]})
}

fn machine() -> [Processor; 2] {
    [
        Processor { name: "cpu".into(), speed: 1.0, bandwidth: f64::INFINITY, latency: 0.0 },
        Processor { name: "gpu".into(), speed: 4.0, bandwidth: 128.0, latency: 0.5 },
    ]
}

fn workflow() -> Value {
    json!({"schemaVersion": "1.5", "workflow": {
        "specification": {
            "tasks": [{"id": "split", "children": ["join"], "inputFiles": ["raw"], "outputFiles": ["a", "b", "log"]},
                      {"id": "join", "parents": ["split"], "inputFiles": ["raw", "a", "b"]}],
            "files": [{"id": "raw", "sizeInBytes": 1000}, {"id": "a", "sizeInBytes": 100},
                      {"id": "b", "sizeInBytes": 28}, {"id": "log", "sizeInBytes": 7}]},
        "execution": {"tasks": [{"id": "join", "runtimeInSeconds": 2}, {"id": "split", "runtimeInSeconds": 8}]}}})
}

/// Asserts that putting each value at its JSON pointer gives an error with those words.
fn assert_refused(document: &Value, processors: Option<&[Processor]>, cases: &[(&str, Value, &str)]) {
    for (pointer, value, words) in cases {
        let mut document = document.clone();
        *document.pointer_mut(pointer).unwrap() = value.clone();
        let message = load(document, processors).unwrap_err().to_string();
        assert!(message.contains(words), "{pointer}: {message}");
    }
}

#[test]
fn a_dag_file_with_a_byte_order_mark_is_scheduled_in_its_own_names() {
    let dag = load(format!("\u{feff}{:#}", instance()).replace('\n', "\r\n"), None).unwrap();
    let written = dag.schedule_json(&Refine.schedule(dag.problem(), Budget::DEFAULT));
    let expected = json!({"makespan": 4.5, "lower_bound": 4.5, "tasks": [
        {"name": "filter", "processor": "g\"pu", "start": 3.5, "end": 4.5},
        {"name": "decode", "processor": "cpu", "start": 0.0, "end": 2.0}]});
    assert_eq!(serde_json::from_str::<Value>(&written).unwrap(), expected);
}

#[test]
fn a_bad_dag_file_is_refused_in_its_own_names() {
    let cases = [
        ("/edges/0/from", json!("decod"), "task `decod`, which is not defined; did you mean `decode`?"),
        ("/edges/0/to", json!("decode"), "cycle: `decode` -> `decode`"),
        ("/edges/0/data", json!(-6), "from `decode` to `filter` carries -6"),
        ("/tasks/0/name", json!("decode"), "task `decode` is defined twice"),
        ("/tasks/0/cost", json!([1]), "task `filter` needs one cost per processor: 2, not 1"),
        ("/tasks/0/cost/0", json!(-9), "task `filter` costs -9 on processor `cpu`"),
        ("/tasks/0/cost", json!([1e308, 1e308]), "too large"),
        ("/processors/1", json!("cpu"), "processor `cpu` is defined twice"),
        ("/processors", json!([]), "no processors"),
        ("/bandwidth/0/1", json!(0), "bandwidth from `cpu` to `g\"pu` is 0"),
        ("/bandwidth/1", json!([4]), "2 x 2"),
        ("", json!({"nodes": []}), "not a DAG to schedule"),
    ];
    assert_refused(&instance(), None, &cases);
    assert!(load(instance(), Some(&machine())).unwrap_err().to_string().contains("its own processors"));
}

#[test]
fn a_workflow_edge_carries_the_files_that_its_parent_wrote_for_it() {
    assert!(load(workflow(), None).unwrap_err().needs_processors());
    let dag = load(workflow(), Some(&machine())).unwrap();
    assert_eq!(dag.tasks(), ["split", "join"]);
    assert_eq!(dag.problem().costs(0), [8.0, 2.0]);
    assert_eq!(dag.problem().edges(), [policy::Edge { from: 0, to: 1, data: 128.0 }]);
    assert_eq!(dag.problem().link(1, 0).time(128.0), 1.5);
}

#[test]
fn the_older_workflow_layout_gives_the_same_dag_by_name_or_by_id() {
    let file = |link, name, size| json!({"link": link, "name": name, "sizeInBytes": size});
    for (key, other) in [("name", "id"), ("id", "name")] {
        let older = json!({"schemaVersion": "1.4", "workflow": {"tasks": [
            {key: "split", other: "1", "runtimeInSeconds": 8, "parents": [],
             "files": [file("output", "a", 100), file("output", "b", 28), file("output", "log", 7)]},
            {key: "join", other: "2", "runtimeInSeconds": 2, "parents": ["split"],
             "files": [file("input", "raw", 1000), file("input", "a", 100), file("input", "b", 28)]}]}});
        assert_eq!(load(older, Some(&machine())).unwrap(), load(workflow(), Some(&machine())).unwrap());
    }
}

#[test]
fn a_bad_workflow_or_machine_is_refused() {
    let cases = [
        ("/workflow/specification/tasks/1/parents/0", json!("splat"), "did you mean `split`?"),
        ("/workflow/specification/tasks/1/inputFiles/0", json!("gone"), "task `join` names the file `gone`"),
        ("/workflow/specification/files/1/sizeInBytes", json!(-1), "file `a` has -1 bytes"),
        ("/workflow/execution/tasks", json!([]), "task `split` needs a `runtimeInSeconds`"),
        ("/workflow", json!({"jobs": []}), "neither `specification`"),
    ];
    assert_refused(&workflow(), Some(&machine()), &cases);
    let mut machine = machine();
    machine[1].speed = 0.0;
    assert!(load(workflow(), Some(&machine)).unwrap_err().to_string().contains("`gpu` has speed 0"));
}
