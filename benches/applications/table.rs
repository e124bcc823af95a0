//! Prints the results as a Markdown table, a row at a time.

use std::time::Duration;

/// What was measured of one application. Whatever failed is `None`.
#[derive(Default)]
pub struct Row {
    pub launches: Option<usize>,
    pub queue: Option<Duration>,
    pub cuda: Option<Duration>,
    pub first: Option<Duration>,
    pub tuned: Option<Duration>,
    pub queue_cold: Option<Duration>,
    pub clflow_cold: Option<Duration>,
}

struct Column {
    title: &'static str,
    decimals: usize,
    value: fn(&Row) -> Option<f64>,
}

const NAME_WIDTH: usize = 14;
const NARROWEST_COLUMN: usize = 7;

const COLUMNS: [Column; 11] = [
    Column { title: "launches", decimals: 0, value: |row| row.launches.map(|count| count as f64) },
    Column { title: "queue", decimals: 2, value: |row| milliseconds(row.queue) },
    Column { title: "CUDA Graph", decimals: 2, value: |row| milliseconds(row.cuda) },
    Column { title: "at first", decimals: 2, value: |row| milliseconds(row.first) },
    Column { title: "tuned", decimals: 2, value: |row| milliseconds(row.tuned) },
    Column { title: "queue/first", decimals: 2, value: |row| ratio(row.queue, row.first) },
    Column { title: "queue/tuned", decimals: 2, value: |row| ratio(row.queue, row.tuned) },
    Column { title: "CUDA/tuned", decimals: 2, value: |row| ratio(row.cuda, row.tuned) },
    Column { title: "cold queue", decimals: 0, value: |row| milliseconds(row.queue_cold) },
    Column { title: "cold clflow", decimals: 0, value: |row| milliseconds(row.clflow_cold) },
    Column { title: "clflow/queue", decimals: 2, value: |row| ratio(row.clflow_cold, row.queue_cold) },
];

fn milliseconds(time: Option<Duration>) -> Option<f64> {
    Some(time?.as_secs_f64() * 1e3)
}

fn ratio(above: Option<Duration>, below: Option<Duration>) -> Option<f64> {
    Some(above?.div_duration_f64(below?))
}

fn print_line(name: &str, cell: impl Fn(&Column) -> String) {
    let padded = |column: &Column| format!("{:>1$}", cell(column), column.title.len().max(NARROWEST_COLUMN));
    println!("| {name:NAME_WIDTH$} | {} |", COLUMNS.each_ref().map(padded).join(" | "));
}

fn print_values(name: &str, value: impl Fn(&Column) -> Option<f64>) {
    print_line(name, |column| {
        value(column).map_or(String::new(), |value| format!("{value:.0$}", column.decimals))
    });
}

pub fn print_header() {
    println!("Times are in milliseconds. \"At first\" and \"tuned\" are clflow's.\n");
    print_line("application", |column| column.title.into());
    print_line("---", |_| "--:".into());
}

pub fn print_row(name: &str, row: &Row) {
    print_values(name, |column| (column.value)(row));
}

/// Each column's mean is over the cells that it has.
pub fn print_means(rows: &[Row]) {
    print_values("geometric mean", |column| {
        let logarithms: Vec<_> = rows.iter().filter_map(column.value).map(f64::ln).collect();
        (!logarithms.is_empty()).then(|| (logarithms.iter().sum::<f64>() / logarithms.len() as f64).exp())
    });
}
