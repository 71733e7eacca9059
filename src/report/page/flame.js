// The flame graph: the bytes in use by role, and under each role by stack, the outermost frame first.

const FLAME_ROW = 22;
const LEAST_CELL = 1 / 1000;
const MOST_CELLS = 2000;

// The frames to show for a kind of block. One with no stack may still have a site.
function shownFrames(kind, withFramework) {
  const frames = framesOf(kind);
  const own = frames.filter((frame) => withFramework || !frame.isFramework);
  return own.length ? own : kind.site ? [kind.site] : frames.slice(-1);
}

function buildFlame(history, blocks, withFramework) {
  const totals = new Map();
  for (const { kind, layer, requested } of blocks) {
    if (layer === history.waiting) continue;
    const [bytes, count] = totals.get(kind) ?? [0, 0];
    totals.set(kind, [bytes + requested, count + 1]);
  }
  const cell = (fields) => ({ bytes: 0, blocks: 0, children: new Map(), ...fields });
  const root = cell({ label: "in use", depth: 0 });
  for (const [kind, [bytes, count]] of totals) {
    const role = history.roles[kind.role];
    const path = [root];
    for (const key of [role, ...shownFrames(kind, withFramework)]) {
      const parent = path.at(-1);
      const fields = key === role ? { label: role.label } : { frame: key };
      if (!parent.children.has(key))
        parent.children.set(key, cell({ key, role, parent, depth: path.length, ...fields }));
      path.push(parent.children.get(key));
    }
    for (const each of path) [each.bytes, each.blocks] = [each.bytes + bytes, each.blocks + count];
  }
  return root;
}

class Flame {
  constructor(history) {
    Object.assign(this, { history, element: byId("flame"), zoomKeys: [] });
    byId("framework").onchange = () => this.showMoment(this.blocks);
    const along = (by) => {
      const row = this.cells.filter(({ depth }) => depth === this.current.depth);
      this.focus(row[row.indexOf(this.current) + by]);
    };
    onKeys(this.element, {
      ArrowLeft: () => along(-1),
      ArrowRight: () => along(1),
      ArrowUp: () => this.focus(this.current.parent),
      ArrowDown: () => this.focus(this.cells.find(({ parent }) => parent === this.current)),
      Escape: () => this.zoom(this.root),
    });
    this.element.onpointerleave = () => this.describe(this.current);
  }

  // The zoom is kept, as far as its frames are still there.
  showMoment(blocks) {
    this.blocks = blocks;
    this.root = buildFlame(this.history, blocks, byId("framework").checked);
    this.draw(this.zoomKeys.reduce((cell, key) => cell.children.get(key) ?? cell, this.root));
  }

  zoom(top) {
    this.zoomKeys = [];
    for (let cell = top; cell.parent; cell = cell.parent) this.zoomKeys.unshift(cell.key);
    this.draw(top);
    this.focus(top);
  }

  // Row by row, so that where there are too many cells it is the deepest that wait for a zoom.
  draw(top) {
    this.cells = [];
    for (let cell = top.parent; cell; cell = cell.parent) this.place(cell, 0, 1);
    const queue = [[top, 0]];
    for (let [cell, left] of queue) {
      this.place(cell, left, cell.bytes / top.bytes || 1);
      if (queue.length > MOST_CELLS) continue;
      for (const child of [...cell.children.values()].sort((a, b) => b.bytes - a.bytes)) {
        if (child.bytes > LEAST_CELL * top.bytes) queue.push([child, left]);
        left += child.bytes / top.bytes;
      }
    }
    const height = `${FLAME_ROW * (this.cells.at(-1).depth + 1)}px`;
    const buttons = this.cells.map(({ button }) => button);
    fill(this.element, styled(make("div", buttons), { height }));
    this.setCurrent(top);
  }

  place(cell, left, width) {
    const { frame } = cell;
    const place = frame && baseName(lineText(frame));
    const name = cell.label ?? (place || frame.function);
    const detail = [place && frame.function, sizeText(cell.bytes)].filter(Boolean).join(" · ");
    const button = make(
      frame ? "button.frame" : "button.group",
      make("div", name, " ", make("span", detail)),
    );
    button.style.setProperty("--tint", `var(--${cell.role?.name ?? "reserved"})`);
    button.tabIndex = -1;
    button.onclick = () => this.zoom(cell);
    button.onfocus = () => this.setCurrent(cell);
    button.onpointerenter = () => this.describe(cell);
    const box = {
      left: `${100 * left}%`,
      width: `${100 * width}%`,
      top: `${FLAME_ROW * cell.depth}px`,
    };
    cell.button = styled(button, box);
    this.cells.push(cell);
  }

  focus(cell) {
    cell?.button.focus();
  }

  // The one cell that the Tab key stops at.
  setCurrent(cell) {
    if (this.current) this.current.button.tabIndex = -1;
    this.current = cell;
    cell.button.tabIndex = 0;
    this.describe(cell);
  }

  describe({ bytes, blocks, frame, role }) {
    const facts = [shareText(bytes, this.root.bytes), counted(blocks, "block"), role?.label];
    fill(
      byId("cell"),
      make("b", sizeText(bytes)),
      make("span.faint", facts.filter(Boolean).join(" · ")),
      frame && make("code", placeText(frame)),
    );
  }
}
