// Browsing a stream's entries or those of one key, and its live tail.

import {get, go, here, link} from './api.js';
import {h} from './dom.js';
import {entry} from './entry.js';
import {count, offsets, plural} from './format.js';
import {button, empty, heading, name, search, streamName, table, trouble} from './parts.js';
import {loadSession, redraw, session, settled, showsEntries} from './session.js';

/** How many rows a tail keeps. */
const maxTail = 200;
const formats = {text: 'Text', json: 'JSON', hex: 'Hex'};

let format = 'text';

const offsetOf = position => parseInt(position, 10);

/** Returns the parameters that say which entries are browsed, and that every link to another page keeps. */
const placeOf = ({stream, view, key}) => ({stream, view, key});

const keyName = key => key === '' ? 'the empty key' : ['the key ', name(key)];

/** Returns the parameters that say where to begin, given an offset, an age such as 10m, or a time. */
function startOf(text) {
  const age = text.match(/^(\d+(?:\.\d+)?)\s*(s|m|min|h|d)(?:\s+ago)?$/i);
  if (/^\d[\d,]*(\.\d+)?$/.test(text)) return {from: text.replaceAll(',', '')};
  const time = new Date(age
    ? Date.now() - age[1] * {s: 1e3, m: 6e4, min: 6e4, h: 36e5, d: 864e5}[age[2].toLowerCase()]
    // A date alone would be read as UTC, and every time on this page is local.
    : /^\d{4}-\d\d-\d\d/.test(text) ? text.replace(/^(.{10})$/, '$1T00:00').replace(' ', 'T') : NaN);
  return isNaN(time) ? null : {time: time.toISOString()};
}

function jumpForm(place) {
  const onsubmit = event => {
    event.preventDefault();
    const box = event.target.elements.start;
    const start = startOf(box.value.trim());
    box.setCustomValidity(start ? '' : 'Give an offset, an age such as 10m, or a time such as 2026-01-02 15:04.');
    if (box.reportValidity()) go('entries', {...place, ...start});
  };
  return h('form.jump', {key: 'jump', onsubmit},
    h('input', {name: 'start', 'aria-label': 'Offset or time', placeholder: 'Offset, 10m, or 2026-01-02 15:04', autocomplete: 'off', oninput: event => event.target.setCustomValidity('')}),
    h('button', null, 'Go'));
}

// Once the box has been typed in, it no longer follows its attribute.
addEventListener('hashchange', () => {
  const box = document.querySelector('input[name=key]');
  if (box) box.value = here().params.key ?? '';
});

function keyForm({stream, view, key, tail}) {
  const onsubmit = event => {
    event.preventDefault();
    // The time makes it a new address, so that the same key is searched for again.
    go('entries', {stream, view, key: event.target.elements.key.value, tail, at: Date.now()});
  };
  return h('form.jump', {key: 'by key', role: 'search', onsubmit},
    h('input', {name: 'key', 'aria-label': 'Key', placeholder: 'A whole key', value: key, autocomplete: 'off', spellcheck: 'false'}),
    h('button', null, 'Find'),
    key !== undefined && button('All keys', link('entries', {stream, view, tail})));
}

function choice(label, options, chosen, choose) {
  return h('div.choice', {key: label, role: 'group', 'aria-label': label}, Object.entries(options).map(([id, text]) =>
    h('button', {'aria-pressed': String(id === chosen), onclick: () => choose(id)}, text)));
}

function paging(place, page, tail) {
  const to = params => link('entries', {...place, ...params});
  const older = page && page.first !== String(page.start) && offsetOf(page.first) >= page.start;
  const newer = page && !tail && offsetOf(page.next) < page.end;
  return h('div.buttons', {key: 'paging'},
    button('Oldest', to({from: 0})),
    button('Older', older && to({before: page.first})),
    button('Newer', newer && to({from: page.next})),
    // The time makes it a new address, so that it loads again each time.
    button('Newest', to({at: page?.loaded})));
}

function controls(params, page) {
  const place = placeOf(params);
  const toggleTail = () => go('entries', params.tail ? {...place, before: page?.next} : {...place, tail: 1});
  const setFormat = id => {
    format = id;
    redraw();
  };
  return h('div.controls', {key: 'controls'},
    h('button.tail', {key: 'tail', 'aria-pressed': String(Boolean(params.tail)), onclick: toggleTail}, 'Live tail'),
    paging(place, page, params.tail),
    jumpForm(place),
    (page?.index_keys || params.key !== undefined) && keyForm(params),
    page?.compaction && choice('View', {committed: 'All', compacted: 'Compacted'}, params.view ?? 'committed', view => go('entries', {...params, view})),
    choice('Format', formats, format, setFormat));
}

/** Adds what is new to a tail, newest first. A stream that is too fast to show whole leaves gaps, which are marked. */
async function loadTail(place, last) {
  const page = await get('entries.json', {...place, floor: last?.next});
  if (last && page.stream !== last.stream) return loadTail(place, null);
  const gap = last && page.first !== last.next ? [{gap: true, from: last.next, before: page.first}] : [];
  const rows = [...page.rows.toReversed(), ...gap, ...last?.rows ?? []].slice(0, maxTail);
  return {...page, rows, first: rows.findLast(row => !row.gap)?.at ?? page.first};
}

function gapRow({from, before}, place) {
  const skipped = offsetOf(before) - offsetOf(from);
  return h('li.gap', {key: `gap ${from}`}, `${skipped > 0 ? plural(skipped, 'offset') : 'Some entries'} went by between two looks. `,
    h('a', {href: link('entries', {...place, from})}, 'Browse them'));
}

function nothing(params, page) {
  if (params.tail && !page.sealed) return empty('Waiting for entries', 'They appear here as they are committed.');
  if (page.end === 0) return empty('This stream is empty', 'Nothing has been appended to it.');
  if (page.start === page.end) return empty('This stream has no entries left', `All ${plural(page.end, 'offset')} have been trimmed.`);
  if (params.key !== undefined) {
    const whole = offsetOf(page.first) <= page.start && offsetOf(page.next) >= page.end;
    return empty(whole ? 'No entry has this key' : 'There are no entries here', 'The search was for ', keyName(params.key), ', exactly as it is written.');
  }
  return empty('There are no entries here', `The stream has offsets ${offsets(page.start, page.end)}.`);
}

function rows(params, page) {
  const kept = page.end > page.start ? `offsets ${offsets(page.start, page.end)}` : 'no entries left';
  const bounds = `The stream has ${kept}${page.sealed ? ', and is sealed' : ''}.`;
  const trimmed = params.from > 0 && offsetOf(params.from) < page.start && `Offset ${count(offsetOf(params.from))} has been trimmed. `;
  const keyed = params.key !== undefined;
  const listed = keyed && !params.tail ? page.rows.toReversed() : page.rows; // a tail has turned its rows round already
  return [
    page.problem && trouble('Not all of this page could be read.', page.problem.message),
    h('section.card', {key: 'rows', 'aria-label': 'Entries'},
      page.rows.length === 0 ? !page.problem && nothing(params, page) : [
        h('p.note', {key: 'bounds'}, trimmed, bounds, keyed && [' These entries have ', keyName(params.key), '.'],
          keyed || params.tail ? ' The newest is first.' : ' The oldest is first.'),
        h('ol.entries', {key: page.stream + params.view}, listed.map(row => row.gap ? gapRow(row, placeOf(params)) : entry(row, {...params, id: page.stream}, format))),
        !params.tail && page.rows.length > 10 && h('div.foot', {key: 'foot', onclick: () => scrollTo(0, 0)}, paging(placeOf(params), page)),
      ]),
  ];
}

function picker({q}, {streams, next}) {
  if (streams.length === 0) return h('section.card', null, empty('No stream to show', q ? ['No name has ', name(q), ' in it.'] : 'This store has none yet.'));
  return h('section.card', null, table([
    {title: 'Choose a stream', cell: s => h('a', {href: link('entries', {stream: s.name})}, streamName(s.name))},
    {title: 'Offsets kept', class: 'number', cell: s => count(s.end - s.compacted_start)},
  ], streams, s => s.id), next && h('p.note.foot', null, 'There are more. Search for the one that you want.'));
}

function hidden() {
  return h('section.card', null, empty('This console does not show entries', 'That is its host\'s choice. To show them, give ',
    h('code', null, 'headwater serve'), ' the flag ', h('code', null, '--console-entries'), ', or set ', h('code', null, 'console.Options.ShowEntries'), '.'));
}

export const entries = {
  tab: 'entries',
  title: params => params.stream ? `Entries of ${params.stream}` : 'Entries',
  async load(params, last) {
    if (!settled()) await loadSession();
    if (!settled()) throw session.problem;
    if (!showsEntries()) return {hidden: true};
    if (!params.stream) return {choices: await get('streams.json', {q: params.q})};
    const {from, time, before} = params;
    const page = params.tail ? await loadTail(placeOf(params), last?.page) : await get('entries.json', {...placeOf(params), from, time, before});
    return {page: {...page, loaded: Date.now()}};
  },
  every: params => params.tail ? 500 : 0,
  head(params, data) {
    if (!showsEntries()) return heading('Entries');
    if (!params.stream) return heading('Entries', search('entries', 'Search streams', params.q));
    return [
      heading([h('a.crumb', {href: link('entries')}, 'Entries'), ' / ', streamName(params.stream)], button('About this stream', link('stream', {stream: params.stream}))),
      controls(params, data?.page),
    ];
  },
  body(params, data) {
    if (data.hidden) return hidden();
    return data.choices ? picker(params, data.choices) : rows(params, data.page);
  },
};
