//! Places a graph's nodes in columns, so that edges run from left to right and seldom cross.
//!
//! An edge that skips columns gets a *lane* in each of them: a gap between the cards, so that it never runs behind one.
//! All edges from one node share its lanes. Each connected part of the graph is laid out alone, and the parts then
//! fill rows from left to right.

use super::data::successors;

/// Passes over the columns, in alternating directions.
const SWEEPS: usize = 9;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Point {
    pub x: f64,
    pub y: f64,
}

#[derive(Clone, Copy)]
pub struct Grid {
    pub card: Point,
    pub gap: Point,
    /// Parts are set side by side up to this width.
    pub width: f64,
}

#[derive(Default)]
pub struct Layout {
    pub size: Point,
    /// The middle of each node's left side.
    pub places: Vec<Point>,
    /// For each edge, the left end of each lane that it passes.
    pub lanes: Vec<Vec<Point>>,
}

pub fn arrange(count: usize, edges: &[(usize, usize)], grid: Grid) -> Layout {
    let mut graph = Graph::layered(count, edges, grid);
    let mut parts = graph.parts();
    parts.sort_by_key(|part| std::cmp::Reverse(part.len()));
    let sizes: Vec<_> = parts.iter().map(|part| graph.settle(part)).collect();
    let width = sizes.iter().map(|size| size.x).fold(grid.width, f64::max);

    let (mut points, mut corner, mut size) =
        (vec![Point::default(); graph.columns.len()], Point::default(), Point::default());
    for (part, part_size) in parts.iter().zip(sizes) {
        if corner.x + part_size.x > width {
            corner = Point { x: 0.0, y: size.y + 2.0 * grid.gap.y };
        }
        for &at in part {
            points[at] = Point { x: corner.x + graph.left_of(at), y: corner.y + graph.ys[at] };
        }
        size = Point { x: size.x.max(corner.x + part_size.x), y: size.y.max(corner.y + part_size.y) };
        corner.x += part_size.x + grid.gap.x;
    }
    let lanes = |&(from, to): &(usize, usize)| {
        graph.lanes[from]
            .iter()
            .take_while(|&&it| graph.columns[it] < graph.columns[to])
            .map(|&it| points[it])
            .collect()
    };
    Layout { size, lanes: edges.iter().map(lanes).collect(), places: points[..count].to_vec() }
}

/// Its vertices are the nodes and then the lanes, and its links join neighbouring columns.
struct Graph {
    grid: Grid,
    columns: Vec<usize>,
    /// The y coordinate of each vertex's middle.
    ys: Vec<f64>,
    /// Each node's lanes, from left to right.
    lanes: Vec<Vec<usize>>,
    /// Each vertex's links to the left, and to the right.
    links: [Vec<Vec<usize>>; 2],
}

impl Graph {
    fn layered(count: usize, edges: &[(usize, usize)], grid: Grid) -> Self {
        let mut columns = columns_of(count, edges);
        let (mut lanes, mut links) = (vec![Vec::new(); count], Vec::new());
        for &(from, to) in edges {
            let skipped = columns[to].saturating_sub(columns[from] + 1);
            while lanes[from].len() < skipped {
                let previous = lanes[from].last().copied().unwrap_or(from);
                links.push((previous, columns.len()));
                lanes[from].push(columns.len());
                columns.push(columns[previous] + 1);
            }
            links.push((skipped.checked_sub(1).map_or(from, |last| lanes[from][last]), to));
        }
        let backwards = successors(columns.len(), links.iter().map(|&(from, to)| (to, from)));
        let links = [backwards, successors(columns.len(), links)];
        Self { grid, ys: vec![0.0; columns.len()], columns, lanes, links }
    }

    /// The connected parts, each in depth-first order, which already keeps a tree's branches apart.
    fn parts(&self) -> Vec<Vec<usize>> {
        let mut is_seen = vec![false; self.columns.len()];
        let walk = |start: usize| {
            let (mut part, mut stack) = (Vec::new(), vec![start]);
            while let Some(at) = stack.pop() {
                if !std::mem::replace(&mut is_seen[at], true) {
                    part.push(at);
                    stack.extend(self.links.iter().flat_map(|links| links[at].iter().rev()));
                }
            }
            part
        };
        (0..self.lanes.len()).map(walk).filter(|part| !part.is_empty()).collect()
    }

    /// Moves each vertex as near to its neighbours as there is room for, and gives the part's size.
    fn settle(&mut self, part: &[usize]) -> Point {
        let mut columns = successors(1 + part.iter().map(|&at| self.columns[at]).max().unwrap_or(0), []);
        part.iter().for_each(|&at| columns[self.columns[at]].push(at));
        columns.iter().for_each(|column| self.stack(column));
        for sweep in 0..SWEEPS {
            for column in &mut columns {
                for &at in column.iter() {
                    let neighbours = &self.links[sweep % 2][at];
                    if !neighbours.is_empty() {
                        let sum: f64 = neighbours.iter().map(|&it| self.ys[it]).sum();
                        self.ys[at] = sum / neighbours.len() as f64;
                    }
                }
                column.sort_by(|&left, &right| self.ys[left].total_cmp(&self.ys[right]));
                self.stack(column);
            }
            columns.reverse();
        }
        let top = part.iter().map(|&at| self.ys[at] - self.half_height(at)).fold(f64::INFINITY, f64::min);
        part.iter().for_each(|&at| self.ys[at] -= top);
        part.iter().fold(Point::default(), |size, &at| Point {
            x: size.x.max(self.left_of(at) + self.grid.card.x),
            y: size.y.max(self.ys[at] + self.half_height(at)),
        })
    }

    /// Pushes a column's vertices apart as little as possible, keeping their order. Those that would overlap form a
    /// block, which is placed at the mean of their present positions.
    fn stack(&mut self, column: &[usize]) {
        // Each vertex's height if the column were packed tight, and each block's summed shifts from that.
        let (mut packed, mut next, mut blocks) = (Vec::new(), 0.0, Vec::<(f64, usize)>::new());
        let mean = |(sum, size): (f64, usize)| sum / size as f64;
        for &at in column {
            let height = next + self.half_height(at);
            next = height + self.half_height(at) + self.grid.gap.y;
            packed.push(height);
            let mut block = (self.ys[at] - height, 1);
            while let Some(above) = blocks.pop_if(|above| mean(*above) > mean(block)) {
                block = (block.0 + above.0, block.1 + above.1);
            }
            blocks.push(block);
        }
        let shifts = blocks.into_iter().flat_map(|block| std::iter::repeat_n(mean(block), block.1));
        for ((&at, height), shift) in column.iter().zip(packed).zip(shifts) {
            self.ys[at] = height + shift;
        }
    }

    /// How far a vertex extends above its middle, and below.
    fn half_height(&self, at: usize) -> f64 {
        if at < self.lanes.len() { self.grid.card.y / 2.0 } else { 0.0 }
    }

    fn left_of(&self, at: usize) -> f64 {
        self.columns[at] as f64 * (self.grid.card.x + self.grid.gap.x)
    }
}

/// Each node's column: the one after the last of its sources or, if it has none, the one before its first reader.
fn columns_of(count: usize, edges: &[(usize, usize)]) -> Vec<usize> {
    let readers = successors(count, edges.iter().copied());
    let (mut columns, mut unplaced_sources) = (vec![0; count], vec![0; count]);
    edges.iter().for_each(|&(_, to)| unplaced_sources[to] += 1);
    let roots: Vec<_> = (0..count).filter(|&at| unplaced_sources[at] == 0).collect();
    let mut placed = roots.clone();
    while let Some(at) = placed.pop() {
        for &reader in &readers[at] {
            columns[reader] = columns[reader].max(columns[at] + 1);
            unplaced_sources[reader] -= 1;
            placed.extend((unplaced_sources[reader] == 0).then_some(reader));
        }
    }
    for root in roots {
        columns[root] = readers[root].iter().map(|&it| columns[it] - 1).min().unwrap_or(0);
    }
    columns
}
