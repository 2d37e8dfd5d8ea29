//! The address map, which shows live blocks and the holes between them. Addresses run along its
//! rows as text runs along lines.
//!
//! A *region* is a range of addresses that the resource seems to hold without a break. The map
//! leaves out the addresses between regions, so a position in the map is an offset and not an
//! address.

use std::ops::Range;

use super::common::{FULL_WIDTH, MARGIN, WIDTH, bytes, count, legend_entry};
use crate::replay::{LiveBlock, Snapshot};

const ROWS: u64 = 24;
const ROWS_PER_LABEL: usize = 4;
const ROW_HEIGHT: f64 = 15.0;
/// The number of colours in the style sheet. If there are more streams, they share colours.
const COLOURS: u32 = 8;
/// A smaller gap between two blocks is only padding.
const MIN_HOLE_SIZE: u64 = 512;

/// One block, or several neighbouring blocks that are drawn as one because they fit in a pixel.
struct Group {
    first: LiveBlock,
    offsets: Range<u64>,
    live_bytes: u64,
    blocks: usize,
}

/// Where everything is in the map.
struct Layout {
    bytes_per_row: u64,
    /// The offsets of the regions, which are drawn as the background and show through as holes.
    regions: Vec<Range<u64>>,
    groups: Vec<Group>,
}

pub(super) fn render(snapshot: &Snapshot) -> String {
    let blocks = &snapshot.blocks;
    let live = blocks.iter().map(|block| block.size).sum::<u64>();
    if live == 0 {
        return "<p>No block is live.</p>".into();
    }
    let (regions, holes) = find_regions(blocks, (snapshot.held as u64).saturating_sub(live));
    let layout = lay_out(&regions);
    format!(
        "<p>After operation {operations}: {live} live of {held} held. Blocks: {block_count}. \
         Holes between them: {hole_count}, of {hole_bytes} in all, and the largest has \
         {largest_hole}. Separate ranges of addresses: {region_count}. A row is {row_bytes}; point \
         at a block to see it.</p><p>{legend}</p>\
         <svg role=img aria-label=\"Address map\" viewBox=\"-{MARGIN} -4 {FULL_WIDTH} {height}\">\
         {shapes}</svg>",
        operations = count(snapshot.operations),
        live = bytes(live as usize),
        held = bytes(snapshot.held),
        block_count = count(blocks.len()),
        hole_count = count(holes.len()),
        hole_bytes = bytes(holes.iter().sum::<u64>() as usize),
        largest_hole = bytes(holes.iter().copied().max().unwrap_or(0) as usize),
        region_count = count(regions.len()),
        row_bytes = bytes(layout.bytes_per_row as usize),
        legend = legend(blocks),
        height = ROWS as f64 * ROW_HEIGHT + 8.0,
        shapes = draw(&layout),
    )
}

/// Divides the blocks into regions. Also returns the sizes of the holes within the regions.
///
/// A resource does not say which addresses it holds. So the gaps between blocks count as held, the
/// smallest first, for as long as they add up to no more than its `free_bytes`.
fn find_regions(blocks: &[LiveBlock], mut free_bytes: u64) -> (Vec<&[LiveBlock]>, Vec<u64>) {
    let gap = |lower: &LiveBlock, upper: &LiveBlock| upper.address - lower.end();
    let mut gaps = Vec::from_iter(blocks.windows(2).map(|pair| gap(&pair[0], &pair[1])));
    gaps.sort_unstable();
    let mut min_unheld_gap = u64::MAX;
    for &gap in &gaps {
        if gap > free_bytes {
            min_unheld_gap = gap.max(MIN_HOLE_SIZE);
            break;
        }
        free_bytes -= gap;
    }
    gaps.retain(|gap| (MIN_HOLE_SIZE..min_unheld_gap).contains(gap));
    let regions = blocks.chunk_by(|lower, upper| gap(lower, upper) < min_unheld_gap);
    (regions.collect(), gaps)
}

fn lay_out(regions: &[&[LiveBlock]]) -> Layout {
    let size_of = |region: &[LiveBlock]| region[region.len() - 1].end() - region[0].address;
    let total = regions.iter().map(|region| size_of(region)).sum::<u64>();
    let region_count = regions.len() as u64;
    // Regions are a hundredth of a row apart, or closer if the spaces would otherwise add up to
    // more than a quarter of `total`.
    let spacing = (total / ROWS / 100).min(total / 4 / region_count);
    let bytes_per_row = (total + spacing * region_count).div_ceil(ROWS);
    let fits_in_a_pixel = |bytes: u64| (bytes as f64) < bytes_per_row as f64 / WIDTH;

    let mut layout = Layout { bytes_per_row, regions: Vec::new(), groups: Vec::new() };
    let mut region_start = 0;
    for &region in regions {
        let region_end = region_start + size_of(region);
        match layout.regions.last_mut() {
            Some(previous) if fits_in_a_pixel(spacing) => previous.end = region_end,
            _ => layout.regions.push(region_start..region_end),
        }
        for block in region {
            let start = region_start + (block.address - region[0].address);
            let end = start + block.size;
            match layout.groups.last_mut() {
                Some(group) if fits_in_a_pixel(end - group.offsets.start) => {
                    group.offsets.end = end;
                    group.live_bytes += block.size;
                    group.blocks += 1;
                }
                _ => layout.groups.push(Group {
                    first: *block,
                    offsets: start..end,
                    live_bytes: block.size,
                    blocks: 1,
                }),
            }
        }
        region_start = region_end + spacing;
    }
    layout
}

fn legend(blocks: &[LiveBlock]) -> String {
    let streams = blocks.iter().map(|block| block.stream + 1).max().unwrap_or(0);
    let and_others = if streams > COLOURS { ", …" } else { "" };
    let mut legend = String::new();
    for stream in 0..streams.min(COLOURS) {
        legend += &legend_entry(&format!("s{stream}"), &format!("stream {stream}{and_others}"));
    }
    legend + &legend_entry("hole", "hole")
}

/// Returns the SVG elements of the regions, the blocks and the labels of the rows.
fn draw(layout: &Layout) -> String {
    let mut shapes = String::new();
    for region in &layout.regions {
        shapes += &format!("<path class=hole d=\"{}\"/>", outline(region, layout.bytes_per_row));
    }
    for (index, group) in layout.groups.iter().enumerate() {
        shapes += &draw_group(group, index, layout.bytes_per_row);
    }
    for row in (0..ROWS).step_by(ROWS_PER_LABEL) {
        let y = (row as f64 + 0.4) * ROW_HEIGHT;
        let label = bytes((row * layout.bytes_per_row) as usize);
        shapes += &format!("<text class=left x=-8 y={y}>{label}</text>");
    }
    shapes
}

fn draw_group(group: &Group, index: usize, bytes_per_row: u64) -> String {
    let Group { first: LiveBlock { address, stream, .. }, offsets, live_bytes, blocks } = group;
    let position =
        if *blocks == 1 { "at".into() } else { format!("in {} blocks from", count(*blocks)) };
    // Neighbours have different shades, and a group is fainter the less of it is live.
    let shade = [1.0, 0.78][index % 2];
    let opacity = shade * *live_bytes as f64 / (offsets.end - offsets.start) as f64;
    format!(
        "<path class=s{colour} opacity={opacity:.2} d=\"{path}\">\
         <title>{size} {position} {address:#x}, stream {stream}</title></path>",
        colour = stream % COLOURS,
        path = outline(offsets, bytes_per_row),
        size = bytes(*live_bytes as usize),
    )
}

/// Returns an SVG path with a rectangle in each row that `offsets` touches.
fn outline(offsets: &Range<u64>, bytes_per_row: u64) -> String {
    let rectangle = |row: u64| {
        let x = |offset: u64| {
            let in_row = offset.saturating_sub(row * bytes_per_row).min(bytes_per_row);
            WIDTH * in_row as f64 / bytes_per_row as f64
        };
        format!(
            "M{left:.2} {top}H{right:.2}v{height}H{left:.2}Z",
            left = x(offsets.start),
            right = x(offsets.end),
            top = row as f64 * ROW_HEIGHT,
            height = ROW_HEIGHT - 3.0,
        )
    };
    (offsets.start / bytes_per_row..offsets.end.div_ceil(bytes_per_row)).map(rectangle).collect()
}
