// The picture of where a stream's offsets live.

import {h} from './dom.js';
import {count, offsets, plural} from './format.js';
import {bar, name, swatch, tag} from './parts.js';

/** Returns the stream's ranges that are not empty, each with its start and width as shares of the picture. */
function segmentsOf(s) {
  const materialized = Math.min(Math.max(s.materialized, s.trim), s.end);
  const segments = [
    {tone: 'trimmed', label: 'Trimmed', start: 0, end: s.compacted_start},
    {tone: 'third', label: 'Compacted only', start: s.compacted_start, end: s.trim},
    {tone: 'first', label: 'In objects', start: s.trim, end: materialized},
    {tone: 'second', label: s.ledgers ? 'In ledgers' : 'In WAL objects', start: materialized, end: s.end},
  ].filter(segment => segment.end > segment.start);
  // What is trimmed would soon fill the picture, and what is newest would vanish. So neither is quite to scale.
  const kept = s.end - s.compacted_start;
  const weights = segments.map(segment => segment.tone === 'trimmed' ? 0.1 : Math.max((segment.end - segment.start) / kept, 0.02));
  const total = weights.reduce((sum, weight) => sum + weight, 0);
  let left = 0;
  return segments.map((segment, i) => {
    const placed = {...segment, left, width: weights[i] / total};
    left += placed.width;
    return placed;
  });
}

function picture(segments) {
  const label = segments.map(s => `${s.label}: ${plural(s.end - s.start, 'offset')}`).join('. ') || 'Empty';
  return bar(label, segments.map(s => [s.tone, s.width]));
}

export function smallPlacement(stream) {
  return picture(segmentsOf(stream));
}

export function placementLegend() {
  return h('ul.legend', null, [['trimmed', 'Trimmed'], ['first', 'In objects'], ['second', 'In the WAL']].map(([tone, label]) => h('li', null, swatch(tone), label)));
}

/** Draws the stream's offsets, and beneath them a line for each place, from where it is to the end. */
export function placement(stream, places) {
  const segments = segmentsOf(stream);
  const xOf = offset => {
    const s = segments.find(segment => offset < segment.end);
    return `${100 * (s ? s.left + s.width * Math.max(offset - s.start, 0) / (s.end - s.start) : 1)}%`;
  };
  return h('div.placement', {key: 'placement'},
    h('ul.legend', null, segments.map(s => h('li', null, swatch(s.tone), s.label, ' ', h('b', null, offsets(s.start, s.end))))),
    h('div.offsets', null, picture(segments), places.map(place => h('span.tick', {style: {left: xOf(place.offset)}}))),
    h('ul.places', null, places.map(place => h('li', {key: place.name},
      h('div.track', null, h('span.behind', {style: {left: xOf(place.offset)}})),
      h('p', null, name(place.name), ' ', tag(place.kind), ' ',
        h('span.note', null, `at ${count(place.offset)} · ${place.lag > 0 ? `${count(place.lag)} behind` : 'caught up'}`,
          !place.holds_trim && ' · does not hold back retention'))))));
}
