// The three pictures, and the one moment that they all show.

function showExplorer(about) {
  const history = new JobHistory(about);
  const hasEvents = history.events > 1;
  byId("explorer").hidden = false;
  byId("moment").hidden = byId("timeline-section").hidden = !hasEvents;

  byId("map-section").hidden = !history.hasAddresses;

  const slider = Object.assign(byId("slider"), { min: history.first, max: history.end - 1 });
  const timeline = hasEvents && new Timeline(history, choose);
  const [map, flame] = [new AddressMap(history), new Flame(history)];
  const landmarks = { peak: history.peak, failure: history.failure ? history.moment : -1 };

  function choose(wanted) {
    const event = clamp(wanted, history.first, history.end - 1);
    const point = history.pointOf(event);
    slider.value = event;
    slider.ariaValueText = history.momentText(event);
    const [allocated, reserved] = [history.allocatedAt(point), history.reserved[point]].map(
      sizeText,
    );
    fill(byId("when"), history.momentText(event));
    fill(
      byId("levels"),
      `${allocated} allocated`,
      history.hasReserved && ` · ${reserved} reserved`,
    );
    const landmark = ["failure", "peak"].find((name) => landmarks[name] === event);
    const when = !hasEvents
      ? "the dump"
      : landmark
        ? `the ${landmark}`
        : `event ${countText(event)}`;
    for (const label of document.querySelectorAll(".at")) fill(label, `at ${when}`);
    for (const name in landmarks) byId(`to-${name}`).ariaPressed = landmarks[name] === event;

    const blocks = history.blocksAt(event);
    if (timeline) timeline.showMoment(event);
    map.showMoment(event, blocks);
    flame.showMoment(blocks);
  }

  if (!hasEvents) map.showLegend(); // Otherwise the timeline's is just above.
  slider.oninput = () => choose(slider.valueAsNumber);
  for (const [name, event] of Object.entries(landmarks)) {
    byId(`to-${name}`).hidden = event < history.first || event >= history.end;
    byId(`to-${name}`).onclick = () => choose(event);
  }
  if (history.end - history.first < history.events)
    show(
      "thinned",
      `This history has ${countText(history.events)} events. The page has every block of events ` +
        `${countText(history.first)} to ${countText(history.end - 1)}, and an outline of the rest.`,
    );
  choose(history.moment);
}
