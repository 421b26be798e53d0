//! Charts. Marks are placed in per cent and labels are ordinary text, so they fit any width and print well.

use std::fmt::Write;

use maud::{Markup, html};

use super::{
    Url,
    parts::{empty, link},
};
use crate::model::words;

/// How many colours and dash patterns the style sheet has.
pub const MAX_LINES: usize = 8;
/// Up to this many steps, each value is marked.
const MAX_DOTS: usize = 16;
const MAX_TICKS: usize = 6;

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    /// Stacked, so only for what adds up.
    Columns,
    Lines,
}

/// A place along the horizontal axis.
#[derive(Clone)]
pub struct Step {
    pub label: String,
    /// Shorter, for the axis.
    pub tick: String,
    pub url: Option<Url>,
}

/// A value for each step, NaN where there is none.
pub struct Line {
    pub name: String,
    pub values: Vec<f64>,
}

pub struct Bar {
    pub label: String,
    pub value: f64,
    pub url: Option<Url>,
}

/// `unit` is a measure's.
pub fn plot(shape: Shape, unit: &str, steps: &[Step], lines: &[Line]) -> Markup {
    let lines: Vec<_> = lines
        .iter()
        .filter(|line| line.values.iter().any(|value| value.is_finite()))
        .take(MAX_LINES)
        .collect();
    if lines.is_empty() {
        return empty("Nothing was recorded for this.");
    }
    let at = |step: usize| {
        lines
            .iter()
            .map(move |line| line.values[step])
            .filter(|value| value.is_finite())
    };
    let height = |step| {
        if shape == Shape::Columns {
            at(step).sum()
        } else {
            at(step).fold(0.0, f64::max)
        }
    };
    let grid = grid((0..steps.len()).map(height).fold(0.0, f64::max), unit);
    let top = grid[grid.len() - 1];
    let stride = steps.len().div_ceil(MAX_TICKS);
    let describe = |step: usize| {
        let values = lines.iter().map(|line| {
            format!(
                "\n{}: {}",
                line.name,
                words::measured(line.values[step], unit)
            )
        });
        steps[step].label.clone() + &values.collect::<String>()
    };
    html! {
        figure.plot {
            div.y aria-hidden="true" { @for value in grid.iter().rev() { span { (short(*value, unit)) } } }
            div.area style={ "--rows:" (grid.len() - 1) } {
                @if shape == Shape::Lines {
                    svg viewBox={ "0 0 " (steps.len()) " 100" } preserveAspectRatio="none" aria-hidden="true" {
                        @for (index, line) in lines.iter().enumerate().rev() {
                            path class={ "s" (index) } d=(path(&line.values, top)) {}
                            @if steps.len() <= MAX_DOTS { path class={ "dots s" (index) } d=(path(&line.values, top).replace('L', "h.001M") + "h.001") {} }
                        }
                    }
                }
                @for (index, step) in steps.iter().enumerate() {
                    a href=[&step.url] title=(describe(index)) {
                        @for (colour, line) in lines.iter().enumerate().filter(|(_, line)| shape == Shape::Columns && line.values[index] > 0.0) {
                            i class={ "s" (colour) } style=(format!("height:{:.2}%", 100.0 * line.values[index] / top)) {}
                        }
                    }
                }
            }
            div.x aria-hidden="true" {
                @for (index, step) in steps.iter().enumerate().step_by(stride) {
                    span style=(format!("left:{:.2}%", 100.0 * (index as f64 + 0.5) / steps.len() as f64)) { (step.tick) }
                }
            }
            @if lines.len() > 1 {
                figcaption.legend {
                    @for (index, line) in lines.iter().enumerate() {
                        span {
                            @if shape == Shape::Lines {
                                svg viewBox="0 0 24 8" aria-hidden="true" { path class={ "s" (index) } d="M0 4H24" {} }
                            } @else { i class={ "s" (index) } {} }
                            (link(None::<Url>, &line.name))
                        }
                    }
                }
            }
        }
    }
}

/// A ranking.
pub fn bars(unit: &str, bars: impl IntoIterator<Item = Bar>) -> Markup {
    let bars: Vec<_> = bars
        .into_iter()
        .filter(|bar| bar.value.is_finite())
        .collect();
    if bars.is_empty() {
        return empty("None.");
    }
    let longest = bars
        .iter()
        .map(|bar| bar.value)
        .fold(f64::MIN_POSITIVE, f64::max);
    html! {
        dl.bars {
            @for bar in &bars {
                dt title=(bar.label) { (link(bar.url.as_ref(), &bar.label)) }
                dd.track aria-hidden="true" { i.s0 style=(format!("width:{:.1}%", 100.0 * bar.value / longest)) {} }
                dd { (words::measured(bar.value, unit)) }
            }
        }
    }
}

/// One bar, divided.
pub fn split(unit: &str, parts: &[(&str, f64)]) -> Markup {
    let parts = || {
        parts
            .iter()
            .enumerate()
            .filter(|(_, (_, value))| *value > 0.0)
    };
    html! {
        div.split aria-hidden="true" { @for (index, (_, value)) in parts() { i class={ "s" (index) } style={ "flex-grow:" (value) } {} } }
        p.legend { @for (index, (name, value)) in parts() { span { i class={ "s" (index) } {} (name) " " b { (words::measured(*value, unit)) } } } }
    }
}

/// A value that has no neighbour becomes a dot, since lines have round ends.
fn path(values: &[f64], top: f64) -> String {
    let (mut path, mut drawing) = (String::new(), false);
    for (index, value) in values.iter().enumerate() {
        if value.is_finite() {
            let (start, end) = if drawing { ("L", "") } else { ("M", "h.001") };
            let _ = write!(
                path,
                "{start}{index}.5 {:.1}{end}",
                100.0 - 100.0 * value / top
            );
        }
        drawing = value.is_finite();
    }
    path
}

/// Round values from 0 up to at least `highest`.
fn grid(highest: f64, unit: &str) -> Vec<f64> {
    let highest = if highest > 0.0 { highest } else { 1.0 };
    let base = if unit == "seconds" {
        [86_400.0, 3600.0, 60.0]
            .into_iter()
            .find(|base| highest >= 2.0 * base)
    } else {
        None
    };
    let rough = highest / base.unwrap_or(1.0) / 5.0;
    let power = 10f64.powf(rough.log10().floor());
    let step = [1.0, 2.0, 5.0]
        .into_iter()
        .find(|factor| factor * power >= rough * 0.999)
        .unwrap_or(10.0)
        * power;
    let step = if unit == "count" { step.max(1.0) } else { step } * base.unwrap_or(1.0);
    (0..=(highest / step * 0.9999).ceil() as u32)
        .map(|index| f64::from(index) * step)
        .collect()
}

/// A round value, in as few characters as will do.
fn short(value: f64, unit: &str) -> String {
    let scales: &[(f64, &str)] = match unit {
        _ if value == 0.0 => return "0".into(),
        "share" => &[(0.01, "%")],
        "seconds" => &[
            (86_400.0, "d"),
            (3600.0, "h"),
            (60.0, "m"),
            (1.0, "s"),
            (1e-3, "ms"),
            (1e-6, "µs"),
        ],
        _ => &[(1e9, "G"), (1e6, "M"), (1e3, "k"), (1.0, "")],
    };
    let (scale, suffix) = scales
        .iter()
        .find(|(scale, _)| value >= *scale)
        .unwrap_or(&scales[scales.len() - 1]);
    format!("{}{suffix}", (value / scale * 1e4).round() / 1e4)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn axis(highest: f64, unit: &str) -> String {
        grid(highest, unit)
            .into_iter()
            .map(|value| short(value, unit))
            .collect::<Vec<_>>()
            .join(" ")
    }

    #[test]
    fn axes_are_round_and_hold_the_highest_value() {
        assert_eq!(axis(1.0, "share"), "0 20% 40% 60% 80% 100%");
        assert_eq!(axis(2.0, "count"), "0 1 2");
        assert_eq!(axis(0.0, "count"), "0 1");
        assert_eq!(axis(1_250_000.0, "hours"), "0 500k 1M 1.5M");
        assert_eq!(axis(11_000.0, "seconds"), "0 1h 2h 3h 4h");
        assert_eq!(axis(0.0031, "seconds"), "0 1ms 2ms 3ms 4ms");
    }

    #[test]
    fn a_line_breaks_where_nothing_was_recorded() {
        assert_eq!(
            path(&[1.0, 2.0, f64::NAN, 0.0], 2.0),
            "M0.5 50.0h.001L1.5 0.0M3.5 100.0h.001"
        );
    }
}
