// The address map. Segments run on from row to row like text, all to one scale, and each stream
// starts a new row. The chosen piece's segment is drawn again below, at full width.

const MAP_ROWS = 14;
const CACHED = { name: "cached", label: "cached" };

class AddressMap {
  constructor(history) {
    Object.assign(this, { history, canvas: byId("map"), strip: byId("segment"), segments: [] });
    keepDrawn(this.canvas, () => this.draw());
    this.listenToPointer(this.canvas, () => this.boxes);
    this.listenToPointer(this.strip, () => this.stripBoxes);
    const step = (items, item, by) => items[clamp(items.indexOf(item) + by, 0, items.length - 1)];
    const sibling = (by) => this.choose(step(this.pieces, this.chosen, by));
    const neighbour = (by) => this.choose(step(this.segments, this.chosen?.segment, by)?.pieces[0]);
    onKeys(this.canvas, {
      ArrowLeft: () => sibling(-1),
      ArrowRight: () => sibling(1),
      ArrowUp: () => neighbour(-1),
      ArrowDown: () => neighbour(1),
      Home: () => sibling(-Infinity),
      End: () => sibling(Infinity),
    });
  }

  showMoment(event, blocks) {
    this.segments = segmentsAt(this.history, event, blocks);
    this.pieces = this.segments.flatMap((segment) => segment.pieces);
    const free = this.pieces.filter((piece) => !piece.kind);
    const [total, largest] = [sum, most].map((fold) => sizeText(fold(free, (piece) => piece.size)));
    fill(
      byId("map-summary"),
      this.history.hasSegments
        ? `${counted(blocks.length, "block")} in ${counted(this.segments.length, "segment")}. ` +
            `${total} is cached, in ${counted(free.length, "piece")} of at most ${largest}.`
        : `${counted(blocks.length, "block")}. The input does not say where the cached bytes lie.`,
    );
    // What the user chose is followed from moment to moment, by its address.
    const same = this.pieces.find(
      (piece) => piece.address <= this.watched && this.watched < endOf(piece),
    );
    this.chosen = same ?? mostTellingPiece(this.segments);
    this.describe();
    this.draw();
  }

  choose(piece) {
    if (!piece) return;
    [this.chosen, this.watched] = [piece, piece.address];
    this.describe();
    this.draw();
  }

  listenToPointer(canvas, boxesOf) {
    const pieceAt = ({ offsetX: x, offsetY: y }) =>
      boxesOf()?.findLast(
        (box) => x >= box.x && x < box.x + box.width + 1 && y >= box.y && y < box.y + box.height,
      )?.piece;
    canvas.onclick = (pointer) => this.choose(pieceAt(pointer));
    canvas.onpointerleave = hideTip;
    canvas.onpointermove = (pointer) => {
      const piece = pieceAt(pointer);
      if (!piece) return hideTip();
      showTip(
        pointer,
        this.heading(piece),
        piece.kind?.site && make("code", placeText(piece.kind.site)),
      );
    };
  }

  // ---- Words ----

  showLegend() {
    const { layers, rounding } = this.history;
    const shown = [...layers.filter((layer) => layer !== rounding), CACHED];
    fill(
      byId("map-legend"),
      shown.map(({ name, label }) => make("li", swatch(name), label)),
    );
  }

  heading({ layer = CACHED, size }) {
    return make("p", swatch(layer.name), make("b", sizeText(size)), " ", layer.label);
  }

  streamName(stream) {
    const handle = this.history.streams[stream] ?? "0";
    return handle === "0" ? "the default stream" : `stream ${handle}`;
  }

  describe() {
    const piece = this.chosen;
    byId("chosen").hidden = !piece;
    if (!piece) return;
    const { address, size, free, stream, expandable, isRun } = piece.segment;
    const noun = isRun ? "Run of blocks" : expandable ? "Run of mapped pages" : "Segment";
    const where = `at ${addressText(address)} on ${this.streamName(stream)}`;
    fill(
      byId("segment-summary"),
      `${noun} ${where}: ${sizeText(size)}, ${sizeText(free)} of it cached`,
    );
    const { events } = this.history;
    const facts = [
      addressText(piece.address),
      piece.kind && `${counted(piece.requested, "byte")} requested`,
      piece.born && `allocated at event ${countText(piece.born)}`,
      piece.kind &&
        events > 1 &&
        (piece.freed < events ? `freed at event ${countText(piece.freed)}` : "never freed"),
    ];
    const site = piece.kind?.site && make("code", placeText(piece.kind.site));
    fill(
      byId("piece"),
      this.heading(piece),
      make("p.faint", facts.filter(Boolean).join(" · ")),
      site,
    );
    const frames = piece.kind ? framesOf(piece.kind) : [];
    byId("stack").hidden = !frames.length;
    fill(
      byId("frames"),
      frames.map((frame) => make(frame.isFramework ? "li.faint" : "li", placeText(frame))),
    );
  }

  // ---- Drawing ----

  draw() {
    const { pen, width, height } = freshPen(this.canvas);
    if (!width) return;
    this.boxes = this.layOut(pen, width, height);
    this.paint(pen, this.boxes);
    const strip = freshPen(this.strip);
    const { pieces = [], address, size } = this.chosen?.segment ?? {};
    const scale = (strip.width - 4) / size;
    this.stripBoxes = pieces.map((piece) => {
      const x = 2 + (piece.address - address) * scale;
      return { piece, x, y: 2, width: piece.size * scale, height: strip.height - 4 };
    });
    this.paint(strip.pen, this.stripBoxes);
  }

  // A box for each piece, or several if it crosses the end of a row. It writes the streams' names.
  layOut(pen, fullWidth, fullHeight) {
    const { segments } = this;
    const streams = new Set(segments.map(({ stream }) => stream)).size;
    const titled = streams > 1 && streams <= MAP_ROWS / 2;
    const rows = MAP_ROWS - (titled ? 2 * streams - 1 : 0);
    const [width, pitch] = [fullWidth - 4, (fullHeight - 2) / MAP_ROWS];
    const gap = Math.min(3, (rows * width) / 5 / segments.length);
    const bytes = Math.max(
      this.history.highest,
      sum(segments, ({ size }) => size),
    );
    const scale = (rows * width - gap * segments.length) / bytes;
    const boxes = [];
    let start = 0;
    segments.forEach((segment, i) => {
      if (titled && segment.stream !== segments[i - 1]?.stream) {
        const row = Math.ceil(start / width);
        pen.fillStyle = colour("faint");
        pen.fillText(capital(this.streamName(segment.stream)), 2, (row + 0.55) * pitch);
        start = (row + 1) * width;
      }
      for (const piece of segment.pieces) {
        const from = start + (piece.address - segment.address) * scale;
        const to = from + piece.size * scale;
        for (let row = Math.floor(from / width); row * width < to && row < MAP_ROWS; row++) {
          const [left, right] = [from, to].map((at) => clamp(at - row * width, 0, width));
          boxes.push({
            piece,
            x: 2 + left,
            y: 2 + row * pitch,
            width: right - left,
            height: pitch - 5,
          });
        }
      }
      start += segment.size * scale + gap;
    });
    return boxes;
  }

  // Free bytes first, so that a block too small for the scale still shows on top of them.
  paint(pen, boxes) {
    const colours = new Map(this.history.layers.map((layer) => [layer, colour(layer.name)]));
    pen.fillStyle = colour("cached");
    for (const { piece, x, y, width, height } of boxes)
      if (!piece.kind) pen.fillRect(x, y, width, height);
    const seam = colour("seam");
    for (const { piece, x, y, width, height } of boxes) {
      if (!piece.kind) continue;
      pen.fillStyle = colours.get(piece.layer);
      pen.fillRect(x, y, Math.max(width, 1), height);
      pen.fillStyle = seam;
      if (width > 3) pen.fillRect(x + width - 1, y, 1, height);
    }
    Object.assign(pen, { strokeStyle: colour("text"), lineWidth: 2 });
    for (const { piece, x, y, width, height } of boxes)
      if (piece === this.chosen) pen.strokeRect(x - 1, y - 1, Math.max(width, 2) + 2, height + 2);
  }
}
