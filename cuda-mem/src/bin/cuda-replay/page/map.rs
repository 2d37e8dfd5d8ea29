//! The address map: live blocks and the holes between them, as rows that read like text.

use std::ops::Range;

use super::{MARGIN, WIDTH, bytes, count, key};
use crate::replay::{Map, Placed};

const ROWS: u64 = 24;
const ROW_HEIGHT: f64 = 15.0;
/// How many streams have colours of their own.
const COLOURS: u32 = 8;

/// Neighbouring blocks that are drawn as one, since they are smaller than a pixel.
struct Run {
    first: Placed,
    /// In the picture's bytes, which leave out the gaps between ranges.
    span: Range<u64>,
    live: u64,
    blocks: usize,
}

pub(super) fn render(map: &Map) -> String {
    let live = map.blocks.iter().map(|block| block.size).sum::<u64>();
    if live == 0 {
        return "<p>No block is live.</p>".into();
    }
    let (ranges, holes) = ranges(map, live);
    let size = |range: &[Placed]| end(&range[range.len() - 1]) - range[0].address;
    let total = ranges.iter().map(|range| size(range)).sum::<u64>();
    // Ranges are set a little apart, as far as that leaves room for them.
    let apart = (total / ROWS / 100).min(total / 4 / ranges.len() as u64);
    let row = (total + apart * ranges.len() as u64).div_ceil(ROWS);
    let pixel = row as f64 / WIDTH;

    let (mut shapes, mut start) = (String::new(), 0);
    let mut runs = Vec::<Run>::new();
    let mut backdrop = Vec::<Range<u64>>::new();
    for range in &ranges {
        match backdrop.last_mut() {
            Some(last) if (apart as f64) < pixel => last.end = start + size(range),
            _ => backdrop.push(start..start + size(range)),
        }
        for block in *range {
            let at = start + (block.address - range[0].address);
            match runs.last_mut() {
                Some(run) if ((at + block.size - run.span.start) as f64) < pixel => {
                    (run.span.end, run.live, run.blocks) =
                        (at + block.size, run.live + block.size, run.blocks + 1);
                }
                _ => runs.push(Run {
                    first: *block,
                    span: at..at + block.size,
                    live: block.size,
                    blocks: 1,
                }),
            }
        }
        start += size(range) + apart;
    }
    shapes.extend(
        backdrop.iter().map(|span| format!("<path class=hole d=\"{}\"/>", outline(span, row))),
    );
    shapes.extend(runs.iter().enumerate().map(|(index, run)| draw(run, index, row)));
    shapes.extend((0..ROWS).step_by(4).map(|line| {
        format!(
            "<text class=left x=-8 y={}>{}</text>",
            (line as f64 + 0.4) * ROW_HEIGHT,
            bytes((line * row) as usize)
        )
    }));

    let streams = map.blocks.iter().map(|block| block.stream + 1).max().unwrap_or(0);
    let name = |stream| format!("stream {stream}{}", if streams > COLOURS { ", …" } else { "" });
    let keys = String::from_iter(
        (0..streams.min(COLOURS)).map(|stream| key(&format!("s{stream}"), &name(stream))),
    );
    format!(
        "<p>After operation {}: {} live of {} held. Blocks: {}. Holes between them: {}, of {} in \
         all, and the largest has {}. Separate ranges of addresses: {}. A row is {}; point at a \
         block to see it.</p><p>{keys}{}</p>\
         <svg role=img aria-label=\"Address map\" viewBox=\"-{MARGIN} -4 {} {}\">{shapes}</svg>",
        count(map.at),
        bytes(live as usize),
        bytes(map.held),
        count(map.blocks.len()),
        count(holes.len()),
        bytes(holes.iter().sum::<u64>() as usize),
        bytes(holes.iter().copied().max().unwrap_or(0) as usize),
        count(ranges.len()),
        bytes(row as usize),
        key("hole", "hole"),
        WIDTH + MARGIN + 40.0,
        ROWS as f64 * ROW_HEIGHT + 8.0,
    )
}

fn end(block: &Placed) -> u64 {
    block.address + block.size
}

/// Splits the blocks where the resource cannot be holding the gap between them, and gives the sizes
/// of the other gaps that could take a block. Resources do not say which addresses they hold, so
/// the smallest gaps count as held until they add up to what is held and not live.
fn ranges(map: &Map, live: u64) -> (Vec<&[Placed]>, Vec<u64>) {
    /// Less than this is only padding.
    const LEAST_HOLE: u64 = 512;
    let gap = |a: &Placed, b: &Placed| b.address - end(a);
    let mut gaps = Vec::from_iter(map.blocks.windows(2).map(|pair| gap(&pair[0], &pair[1])));
    gaps.sort_unstable();
    let mut spare = (map.held as u64).saturating_sub(live);
    let unheld =
        gaps.iter().find(|&&gap| spare.checked_sub(gap).map(|left| spare = left).is_none());
    let least_unheld = unheld.map_or(u64::MAX, |&gap| gap.max(LEAST_HOLE));
    gaps.retain(|gap| (LEAST_HOLE..least_unheld).contains(gap));
    (map.blocks.chunk_by(|a, b| gap(a, b) < least_unheld).collect(), gaps)
}

fn draw(Run { first, span, live, blocks }: &Run, index: usize, row: u64) -> String {
    let Placed { address, stream, .. } = first;
    let what =
        if *blocks == 1 { "at".into() } else { format!("in {} blocks from", count(*blocks)) };
    // Neighbours differ in shade, and a run is as faint as it is sparse.
    let opacity = [1.0, 0.78][index % 2] * *live as f64 / (span.end - span.start) as f64;
    format!(
        "<path class=s{} opacity={opacity:.2} d=\"{}\">\
         <title>{} {what} {address:#x}, stream {stream}</title></path>",
        stream % COLOURS,
        outline(span, row),
        bytes(*live as usize),
    )
}

/// A rectangle in each row that `span` touches.
fn outline(span: &Range<u64>, row: u64) -> String {
    let rectangle = |line: u64| {
        let x = |at: u64| {
            WIDTH * (at.clamp(line * row, (line + 1) * row) - line * row) as f64 / row as f64
        };
        let (left, right, top) = (x(span.start), x(span.end), line as f64 * ROW_HEIGHT);
        format!("M{left:.2} {top}H{right:.2}v{}H{left:.2}Z", ROW_HEIGHT - 3.0)
    };
    (span.start / row..span.end.div_ceil(row)).map(rectangle).collect()
}
