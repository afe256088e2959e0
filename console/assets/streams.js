// The list of streams.

import {get, link} from './api.js';
import {h} from './dom.js';
import {byteRate, bytes, count, dash, figure, plural} from './format.js';
import {button, empty, heading, name, search, streamLink, table, tag} from './parts.js';
import {placementLegend, smallPlacement} from './placement.js';
import {limited} from './session.js';

/** For each page that has been left by Next, the one before it. */
const pageBefore = new Map();

/** Returns a stream's rates between two of its states, or null if there is no earlier one. */
export function ratesOf(now, time, before, timeBefore) {
  const seconds = (Date.parse(time) - Date.parse(timeBefore)) / 1000;
  if (before?.id !== now.id || before.problem || now.problem || !(seconds > 0)) return null;
  return {offsets: Math.max(now.end - before.end, 0) / seconds, bytes: Math.max(now.appended_bytes - before.appended_bytes, 0) / seconds};
}

export function spaceOf(space, kind) {
  return space ? bytes(space.objects[kind] + space.ledgers[kind]) : dash;
}

const columns = [
  {title: 'Name', cell: s => [streamLink(s.name), s.sealed && [' ', tag('sealed')], s.problem && [' ', tag(s.problem.class, 'critical')]]},
  {title: 'End offset', class: 'number minor', cell: s => s.problem ? dash : count(s.end)},
  {title: 'Offsets/s', class: 'number', cell: s => s.rates ? figure(s.rates.offsets) : dash},
  {title: 'Appending', class: 'number minor', cell: s => s.rates ? byteRate(s.rates.bytes) : dash},
  {title: 'Live', class: 'number', cell: s => spaceOf(s.space, 'live_bytes')},
  {title: 'Dead beside it', class: 'number minor', cell: s => spaceOf(s.space, 'dead_bytes')},
  {title: 'Where its offsets are', class: 'picture minor', cell: smallPlacement},
];

function nothing({q, after}, page) {
  if (page.next) return empty('No match so far', 'A search reads 200,000 names at a time. Choose Next to go on.');
  if (q) return empty('No stream matches', after ? 'No later name has ' : 'No name has ', name(q), ' in it.');
  if (after) return empty('There are no more streams', 'Those that were here have been deleted.');
  if (limited()) return empty('There is no stream that you may see', 'A stream is listed once a rule lets you describe it.');
  return empty('This store has no streams yet', 'A program makes one with ', h('code', null, 'Store.Create'), ', and so does ', h('code', null, 'headwater append'), '.');
}

export const streams = {
  tab: 'streams',
  title: () => 'Streams',
  async load({q, after}, last) {
    const page = await get('streams.json', {q, after});
    const before = new Map(last?.streams.map(s => [s.id, s]));
    for (const s of page.streams) s.rates = ratesOf(s, page.time, before.get(s.id), last?.time);
    if (page.next) pageBefore.set(link('streams', {q, after: page.next}), link('streams', {q, after}));
    return {...page, first: !last};
  },
  every: (_, page) => page.first ? 700 : 2000, // rates need a second answer
  head: ({q}) => heading('Streams', search('streams', 'Search names', q)),
  body(params, page) {
    const {q, after} = params;
    return h('section.card', null,
      page.streams.length === 0 ? nothing(params, page) : table(columns, page.streams, s => s.id),
      (page.streams.length > 0 || after || page.next) && h('div.foot', {key: 'foot'},
        h('span.note', null, plural(page.streams.length, 'stream'), (after || page.next) && ' on this page'),
        h('div.minor', null, placementLegend()),
        h('div.buttons', null,
          button('First', after && link('streams', {q})),
          button('Previous', pageBefore.get(link('streams', {q, after}))),
          button('Next', page.next && link('streams', {q, after: page.next})))));
  },
};
