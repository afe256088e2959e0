// Line charts over time. The lines are SVG, which stretches, and the labels are HTML, which does not.

import {h} from './dom.js';
import {clock, dash} from './format.js';
import {swatch} from './parts.js';
import {redraw} from './session.js';

const width = 600;
const height = 100;

/** The time that the reader is pointing at, in every chart at once, or null for the latest. */
let pointed = null;
addEventListener('hashchange', () => pointed = null); // a chart that is removed is never left

/** Returns a round figure at or above a peak, and half of which is round too. */
function ceiling(peak, base) {
  const unit = base === 1024 ? 1024 ** Math.floor(Math.log2(Math.max(peak, 1)) / 10) : 1;
  const power = unit * 10 ** Math.floor(Math.log10(peak / unit));
  const top = power * [1, 2, 3, 4, 6, 8, 10].find(step => power * step >= peak * 0.999);
  return base === 1024 && top === 1000 * unit ? 1024 * unit : top;
}

/** Returns the path of some values. A null one breaks the line. */
function path(values, xOf, top) {
  return values.map((value, i) => {
    if (value === null) return '';
    const place = `${xOf(i).toFixed(1)} ${(height * (1 - value / top)).toFixed(1)}`;
    return (values[i - 1] ?? null) === null ? `M${place}h0` : `L${place}`;
  }).join('');
}

/** Draws a series, with a dot on its latest value. */
function line(values, xOf, top, tone) {
  const latest = values.map((value, i) => i === values.length - 1 ? value : null);
  return [h('path.line', {class: tone, d: path(values, xOf, top)}), h('path.dot', {class: tone, d: path(latest, xOf, top)})];
}

/** Returns the times that a chart spans: all that there are, and at least a minute. */
function span(times) {
  const last = times.at(-1) ?? Date.now();
  const first = Math.min(times[0] ?? last, last - 60_000);
  return {first, last, xOf: i => width * (times[i] - first) / (last - first)};
}

function nearest(times, time) {
  return times.reduce((best, t, i) => Math.abs(t - time) < Math.abs(times[best] - time) ? i : best, 0);
}

function point(time) {
  pointed = time;
  redraw();
}

/**
 * Draws series, each with a label, a tone and a value for each time. The legend gives the latest
 * values, or those under the pointer. The arrow keys move that too.
 */
export function chart({title, times, series, format, least = 1, base = 10}) {
  const {first, last, xOf} = span(times);
  const top = ceiling(Math.max(least, ...series.flatMap(s => s.values)), base);
  const at = pointed === null ? times.length - 1 : nearest(times, pointed);
  const reading = s => (s.values[at] ?? null) === null ? dash : format(s.values[at]);
  const plot = {
    tabindex: 0, role: 'img', 'aria-label': `${title}: ${series.map(s => `${s.label} ${reading(s)}`).join(', ')}`,
    onpointermove: event => {
      const box = event.currentTarget.getBoundingClientRect();
      point(first + (last - first) * (event.clientX - box.left) / box.width);
    },
    onpointerleave: () => point(null),
    onblur: () => queueMicrotask(() => point(null)), // a drawing can cause it, and must end first
    onkeydown: event => {
      const step = {ArrowLeft: -1, ArrowRight: 1}[event.key];
      if (step) point(times[at + step] ?? pointed);
    },
  };
  return h('figure.chart', {key: title},
    h('figcaption', null, h('span.chart-title', null, title), h('span.note', null, pointed !== null && times.length > 0 && clock(times[at]))),
    h('ul.legend', null, series.map(s => h('li', null, swatch(s.tone), s.label, ' ', h('b', null, reading(s))))),
    h('div.chart-body', null,
      h('div.y-axis', {'aria-hidden': 'true'}, [top, top / 2, 0].map(value => h('span', null, format(value)))),
      h('div.plot', plot, h('svg', {viewBox: `0 0 ${width} ${height}`, preserveAspectRatio: 'none'},
        h('path.grid', {d: `M0 0H${width}M0 ${height / 2}H${width}M0 ${height}H${width}`}),
        series.filter((s, i) => i === 0 || s.values.some(Boolean)).toReversed().map(s => line(s.values, xOf, top, s.tone)),
        pointed !== null && times.length > 0 && h('path.pointer', {d: `M${xOf(at)} 0V${height}`}))),
      h('div.x-axis', {'aria-hidden': 'true'}, [first, (first + last) / 2, last].map(time => h('span', null, clock(time))))));
}

/** Draws values with no axes. They belong to the last of the times. */
export function sparkline(label, times, values) {
  const {xOf} = span(times);
  const skipped = times.length - values.length;
  return h('svg.spark', {viewBox: `0 0 ${width} ${height}`, preserveAspectRatio: 'none', role: 'img', 'aria-label': label},
    h('path.grid', {d: `M0 ${height}H${width}`}),
    line(values, i => xOf(i + skipped), Math.max(1, ...values), 'first'));
}
