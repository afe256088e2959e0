// One row of a page of entries.

import {request, route} from './api.js';
import {h} from './dom.js';
import {bytes, count, moment, plural, visible} from './format.js';
import {tag} from './parts.js';
import {redraw} from './session.js';
import {decode, inline, value} from './values.js';

/** The most of one value that the page shows. The whole can be downloaded. */
const maxShown = 256 << 10;

const transactions = {aborted: 'Aborted', open: 'Not committed when read'};

async function expand(row, address) {
  Object.assign(row, {expanding: true, failure: null, view: null});
  redraw();
  try {
    const response = await request('entry.bin', address, {headers: {Range: `bytes=0-${maxShown - 1}`}});
    row.data = new Uint8Array(await response.arrayBuffer()).subarray(0, maxShown); // a proxy may ignore the range
  } catch (problem) {
    row.failure = problem.message;
  }
  Object.assign(row, {expanding: false, view: null});
  redraw();
}

function valueOf(row, address, format) {
  const {size, start} = row.value;
  if (size === 0) return h('p.note', null, h('i', null, start === null ? 'null' : 'empty'));
  const data = row.data ?? decode(start);
  const cut = data.length < size;
  const more = () => row.expanding || expand(row, address);
  return [
    // What scrolls must be within the keyboard's reach.
    h('div.entry-value', {key: 'value', tabindex: data.length > 512 ? 0 : null}, value(data, cut, format)),
    (cut || row.data) && h('p.note.more', {key: 'more'}, cut && `The first ${bytes(data.length)} of ${bytes(size)}. `,
      !row.data && h('button', {onclick: more}, row.expanding ? 'Loading…' : size > maxShown ? `Show ${bytes(maxShown)}` : 'Show all'),
      ' ', h('a', {href: route('entry.bin', address), download: true}, 'Download')),
    row.failure && h('p.trouble', {role: 'alert'}, visible(row.failure)),
  ];
}

function labels(row, address, format) {
  const unlisted = row.header_count - row.headers.length;
  const keyCut = row.key.start !== null && decode(row.key.start).length < row.key.size;
  const items = [
    row.key.start !== null && h('li.key', null, h('span.note', null, 'key '), inline(row.key, format),
      keyCut && [' ', h('a', {href: route('entry.bin', {...address, part: 'key'}), download: true}, `Download ${bytes(row.key.size)}`)]),
    ...row.headers.map(header => h('li', null, h('span.note', null, inline(header.name, 'text'), ' '), inline(header.value, format))),
    unlisted > 0 && h('li.note', null, plural(unlisted, 'more header')),
  ].filter(Boolean);
  return items.length > 0 && h('ul.labels', {key: 'labels', 'aria-label': 'Key and headers'}, items);
}

/** Describes a row. It is described once for each format, so a tail redraws only what is new. */
export function entry(row, {stream, view, id}, format) {
  if (row.view && row.format === format) return row.view;
  const address = {stream, view, id, at: row.at};
  row.format = format;
  row.view = h('li.entry', {key: row.at},
    h('div.entry-about', null,
      h('b.offset', null, row.at),
      h('time.note', {datetime: row.time, title: row.time}, moment(row.time)),
      h('span.note', null, bytes(row.value.size), row.span > 1 && ` · ${count(row.span)} offsets`)),
    h('div.entry-content', null,
      row.packed && h('p.note', {key: 'packed'}, `Shown as it is stored: ${visible(row.packed.message)}`),
      row.transaction && h('p.note', {key: 'transaction'}, tag(transactions[row.transaction])),
      labels(row, address, format),
      valueOf(row, address, format)));
  return row.view;
}
