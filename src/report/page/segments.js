// The segments at one moment, each covered by pieces: its blocks, and the free bytes between them.

const byAddress = (a, b) => a.address - b.address;
const endOf = ({ address, size }) => address + size;

// Mapped pages that touch are one segment.
function joinRuns(extents) {
  const segments = [];
  for (const { address, size, stream, expandable } of extents.sort(byAddress)) {
    const last = segments.at(-1);
    if (expandable && last?.expandable && last.stream === stream && endOf(last) === address)
      last.size += size;
    else segments.push({ address, size, stream, expandable, blocks: [] });
  }
  return segments;
}

// Blocks that lie in no known segment, as a profiler trace's do, make runs of their own.
function placeBlocks(segments, blocks) {
  const runs = [];
  let next = 0;
  for (const block of [...blocks].sort(byAddress)) {
    while (next < segments.length && endOf(segments[next]) <= block.address) next++;
    let home = segments[next];
    if (!home || home.address > block.address) {
      home = runs.at(-1);
      if (!home || endOf(home) < block.address)
        runs.push(
          (home = { address: block.address, stream: block.kind.stream, isRun: true, blocks: [] }),
        );
      home.size = Math.max(home.size ?? 0, endOf(block) - home.address);
    }
    home.blocks.push(block);
  }
  return [...segments, ...runs];
}

function cover(segment) {
  const pieces = [];
  let reached = segment.address;
  const skipTo = (address) => {
    if (address > reached) pieces.push({ address: reached, size: address - reached, segment });
  };
  for (const block of segment.blocks) {
    skipTo(block.address);
    pieces.push({ ...block, segment });
    reached = Math.max(reached, endOf(block));
  }
  skipTo(endOf(segment));
  segment.pieces = pieces;
  segment.free = sum(pieces, (piece) => (piece.kind ? 0 : piece.size));
}

// By stream, and then by address.
function segmentsAt(history, event, blocks) {
  const live = history.extents.filter(({ born, gone }) => born <= event && event < gone);
  const segments = placeBlocks(history.hasSegments ? joinRuns(live) : [], blocks);
  segments.forEach(cover);
  return segments.sort((a, b) => a.stream - b.stream || byAddress(a, b));
}

// The block that strands the most free bytes, else the largest.
function mostTellingPiece(segments) {
  const best = (items, measure) =>
    items.reduce((a, b) => (measure(b) > measure(a) ? b : a), items[0]);
  const pinned = segments.filter(({ blocks, expandable }) => blocks.length && !expandable);
  const worst = best(pinned, ({ free, size }) => (2 * free > size ? free : 0));
  const pieces =
    worst && 2 * worst.free > worst.size ? worst.pieces : segments.flatMap((s) => s.pieces);
  return best(pieces, ({ kind, size }) => (kind ? size : 0));
}
