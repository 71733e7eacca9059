// The verdict, the evidence and the remedies, from the keys of docs/explain.md.

const MOST_HOLDERS = 200;

const tag = (text, tone = "plain") => make(`span.tag.${tone}`, text);
const placeCode = (place) => placeText(place) && make("code", placeText(place));

function causeTag(cause) {
  if (cause === "none") return tag("No fault found", "good");
  return tag(cause === "unknown" ? "Cause unknown" : capital(cause.replaceAll("_", " ")), "warn");
}

function exportLine(conf) {
  const quote = /^[\w:,.]*$/.test(conf) ? "" : "'";
  return `export PYTORCH_CUDA_ALLOC_CONF=${quote}${conf}${quote}`;
}

// `pairs` is a list of [label, text]. One with no text is left out.
function figures(pairs) {
  const shown = pairs.filter(([, text]) => text);
  const items = shown.map(([label, text]) => make("div", make("dt", label), make("dd", text)));
  return shown.length > 0 && make("dl.figures", items);
}

function showVerdict(result) {
  const { moment, growth } = result;
  const faults = [
    (result.failed || result.messages?.length) && "Out of memory",
    result.over_capacity && "Over capacity",
    result.over_budget && "Over budget",
  ].filter(Boolean);
  const isFine = result.cause === "none";
  byId("verdict").className = faults.length ? "bad" : isFine ? "good" : "warn";
  show(
    "verdict",
    make(
      "div.tags",
      faults.map((text) => tag(text, "bad")),
      !(isFine && faults.length) && causeTag(result.cause),
    ),
    make("h1", result.headline),
    make("p", result.verdict),
    figures([
      ["Failed request", moment?.kind === "failure" && sizeText(moment.request_bytes)],
      ["Peak requested", sizeText(result.peak_requested_bytes)],
      ["Peak reserved", sizeText(result.peak_reserved_bytes || null)],
      ["The allocator could have", sizeText(result.usable_bytes)],
      ["Budget", sizeText(result.budget_bytes)],
      ["Growth in a step", sizeText(growth?.bytes_per_step)],
      ["Steps", countText(result.step_count || null)],
    ]),
  );
}

// The entries of `bytes`, which is keyed by part or role, that are not empty.
function sharesOf(bytes, labels) {
  const shares = Object.entries(bytes).map(([name, size]) => ({
    name,
    size,
    label: labels[name] ?? name,
  }));
  return shares.filter(({ size }) => size > 0);
}

function stackedBar(shares) {
  const total = sum(shares, ({ size }) => size);
  const pieces = shares.map(({ name, label, size }) => {
    const piece = styled(tinted(make("span"), name), { flex: `${(100 * size) / total} 0 0` });
    return Object.assign(piece, { title: `${label}: ${sizeText(size)}` });
  });
  return make("div.bar", pieces);
}

function breakdown(heading, noun, shares) {
  const total = sum(shares, ({ size }) => size);
  const columns = [
    [noun, "word", ({ name, label }) => [swatch(name), label]],
    [
      "Size",
      "number",
      ({ size }) => Object.assign(make("span", sizeText(size)), { title: counted(size, "byte") }),
    ],
    ["Share", "number", ({ size }) => shareText(size, total)],
  ];
  const title = make("h3", `${heading}: ${sizeText(total)}`);
  return (
    total > 0 && make("div.breakdown", title, stackedBar(shares), table(heading, columns, shares))
  );
}

function showBytes(when, parts, roles, labels) {
  const halves = [
    breakdown("In all", "Part", sharesOf(parts, labels.parts)),
    breakdown(
      "In use",
      "Role",
      sharesOf(roles, labels.roles).sort((a, b) => b.size - a.size),
    ),
  ];
  if (halves.some(Boolean))
    show(
      "bytes",
      make("h2", "Where the bytes were ", make("span", `at the ${when}`)),
      make("div.pair", halves),
    );
}

// A first finding that the verdict has already told is left out, as in the text.
function showFindings({ findings, verdict }) {
  const fresh = findings.filter(({ text }, i) => i || !verdict.includes(text));
  if (fresh.length)
    show(
      "findings",
      make(
        "ul.items",
        fresh.map(({ text }) => make("li", text)),
      ),
    );
}

function showRemedies({ remedies }) {
  const items = remedies.map(({ text, conf, saved_bytes: saved, replayed }) => {
    const tags = [
      saved &&
        tag(`Saves ${replayed ? "" : "about "}${sizeText(saved)}`, replayed ? "good" : "plain"),
      replayed ? tag("Tried by replay") : saved && tag("Estimate"),
    ];
    return make(
      "li",
      make("p", text),
      conf != null && copyable(exportLine(conf)),
      tags.some(Boolean) && make("div.tags", tags),
    );
  });
  if (items.length) show("remedies", make("ol.items", items));
}

function showHolders({ kind, holders }, labels) {
  if (!holders.length) return;
  const columns = [
    ["In use", "number", ({ bytes }) => sizeText(bytes)],
    ["", "gauge", ({ bytes, role }) => meter(bytes / holders[0].bytes, role)],
    ["Role", "word", ({ role }) => labels.roles[role]],
    ["Blocks", "number", ({ blocks }) => countText(blocks)],
    ["Line", "code", (holder) => placeCode(holder) || make("span.faint", "no line recorded")],
  ];
  const rest = holders.slice(MOST_HOLDERS);
  show(
    "holders",
    make("h2", "Who held them ", make("span", `at the ${kind}`)),
    table("Holders", columns, holders.slice(0, MOST_HOLDERS)),
    rest.length > 0 &&
      make(
        "p.faint",
        `${counted(rest.length, "more line")}: ${sizeText(sum(rest, ({ bytes }) => bytes))}`,
      ),
  );
}

function showWhatIf(trials) {
  const highest = most(trials, (trial) => trial.peak_reserved_bytes);
  const setting = ({ policy, conf, recorded, best, estimate }) =>
    make(
      "div.tags",
      policy !== "torch"
        ? `ullage's policy, ${policy}`
        : conf
          ? make("code", conf)
          : "PyTorch's defaults",
      recorded && tag("As recorded"),
      best && tag("Best setting", "good"),
      estimate && tag("Estimate"),
    );
  const change = ({ saved_bytes: saved }) =>
    saved && `${saved > 0 ? "−" : "+"}${sizeText(Math.abs(saved))}`;
  const columns = [
    ["Setting", "code", setting],
    ["Fits", "word", (trial) => (trial.fits ? tag("Yes", "good") : tag("No", "bad"))],
    ["Peak reserved", "number", (trial) => sizeText(trial.peak_reserved_bytes)],
    [
      "",
      "gauge",
      (trial) => meter(trial.peak_reserved_bytes / highest, trial.fits ? "in_use" : "cached"),
    ],
    ["Change", "number", (trial) => change(trial) || null],
    ["Fails at event", "number", (trial) => countText(trial.failed_at_event)],
    ["Retries", "number", (trial) => countText(trial.num_alloc_retries)],
    [
      "Device calls",
      "number",
      (trial) => countText(trial.num_device_alloc + trial.num_device_free),
    ],
  ];
  show(
    "what-if",
    make("p.faint", "The same requests, replayed through the allocator under other settings."),
    table("What if", columns, trials, ({ best }) => (best ? "marked" : "")),
  );
}

function showExplanation(result, labels) {
  const { moment, notes } = result;
  showVerdict(result);
  showRemedies(result);
  showFindings(result);
  if (moment) {
    showBytes(moment.kind, moment.parts, moment.roles, labels);
    showHolders(moment, labels);
  }
  if (result.what_if?.length) showWhatIf(result.what_if);
  if (notes.length)
    show(
      "notes",
      make(
        "ul",
        notes.map((note) => make("li", note)),
      ),
    );
}
