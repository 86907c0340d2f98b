// The first page: is anything stuck, and is anything lost?

import { el } from "./dom.js";
import { latest, sparkline } from "./history.js";
import { badge, bytes, card, count, curlLine, notice, plural, seconds, streamLink, table, toneOf } from "./parts.js";

/** @typedef {import("./api.js").Stream} Stream */

/** A row that has waited this long is not simply on its way. */
const stuckSeconds = 60;

/** @type {(s: Stream) => boolean} */
const stuck = (s) => toneOf(s.state) === "bad" || s.state === "full" || s.oldest_pending_seconds > stuckSeconds;

/** @type {(question: string, tone: string, answer: string, detail: string) => Element} */
const verdict = (question, tone, answer, detail) =>
  el(`section.card.verdict.${tone}`, { "aria-label": question }, el("h2.quiet", {}, question), el("strong", {}, answer), el("p", {}, detail));

/** @type {(streams: Stream[], outcome: keyof import("./api.js").Rows) => number} */
const total = (streams, outcome) => streams.reduce((sum, s) => sum + s.rows[outcome], 0);

/** @type {(streams: Stream[]) => Element} */
function stuckVerdict(streams) {
  const question = "Is anything stuck?";
  const held = streams.filter(stuck);
  const paused = streams.filter((s) => s.state === "paused");
  const pending = `${plural(total(streams, "pending"), "row")} on the way.`;
  /** @type {(list: Stream[]) => string} */
  const names = (list) => list.slice(0, 5).map((s) => s.name).join(", ") + (list.length > 5 ? "…" : "");
  if (held.length) return verdict(question, "bad", `Yes: ${plural(held.length, "stream")}`, `${names(held)}. ${pending}`);
  if (paused.length) return verdict(question, "warn", `${plural(paused.length, "stream")} paused`, `${names(paused)}. ${pending}`);
  return verdict(question, "good", "No", pending);
}

/** @type {(streams: Stream[]) => Element} */
function lostVerdict(streams) {
  const question = "Is anything lost?";
  const [refused, dropped, letters] = [total(streams, "refused_by_snowflake"), total(streams, "dropped"), total(streams, "dead_lettered")];
  const kept = letters ? ` ${plural(letters, "refused row")} kept for replay.` : "";
  if (refused) return verdict(question, "bad", `Snowflake refused ${plural(refused, "row")}`, `They are in the table's error table.${kept}`);
  if (dropped) return verdict(question, "warn", `${plural(dropped, "row")} dropped`, `By a stream's setting, a purge, a skip or a repair.${kept}`);
  return verdict(question, "good", "No", `${plural(total(streams, "received"), "row")} received, all accounted for.${kept}`);
}

/** @type {(s: Stream) => Element[]} What is wrong with a stream, and what to do. */
export function troubles(s) {
  const failing = s.channels.find((c) => c.cause);
  const list = s.alarms.map((alarm) => notice("warn", `${s.name}: alarm`, alarm));
  if (s.cause) {
    list.unshift(notice(toneOf(s.state), `${s.name} is ${s.state}`, s.cause, s.remedy));
  } else if (stuck(s)) {
    list.unshift(notice("bad", `${s.name} has a row that has waited ${seconds(s.oldest_pending_seconds)}`, failing?.cause, failing?.remedy));
  }
  return list;
}

/** @type {(streams: Stream[]) => Element[]} */
export function overviewPage(streams) {
  if (!streams.length) {
    return [el("h1", {}, "Streams"), card("No streams yet", el("p", {}, "Send a row, and its stream appears here:"), curlLine("hello"))];
  }
  const worstFirst = streams.toSorted((a, b) => Number(stuck(b)) - Number(stuck(a)));
  const rows = worstFirst.map((s) => [
    streamLink(s.name), badge(s.state), sparkline(s.name), count(latest(s.name, "rate")), count(s.rows.committed), count(s.rows.pending),
    count(s.rows.dead_lettered), s.oldest_pending_seconds ? seconds(s.oldest_pending_seconds) : "–", bytes(s.buffer_bytes),
  ]);
  return [
    el("h1", {}, "Streams"),
    el("div.columns", {}, stuckVerdict(streams), lostVerdict(streams)),
    el("section.card", {}, table("Streams", ["Stream", "State", "Rate", "#Rows/s", "#Committed", "#Pending", "#Dead letters", "#Oldest", "#On disk"], rows)),
    ...worstFirst.flatMap(troubles).slice(0, 20),
  ];
}
