// Cursors, Kafka groups and Pulsar subscriptions, and how far behind they are.

import {get, link} from './api.js';
import {chart, sparkline} from './charts.js';
import {h} from './dom.js';
import {clock, count, dash, figure, percent, plural} from './format.js';
import {card, empty, heading, loading, name, search, streamLink, table, tag, trouble} from './parts.js';
import {session} from './session.js';

const kinds = {cursor: 'Cursor', group: 'Kafka group', subscription: 'Pulsar subscription', hold: 'Hold', bookmark: 'Bookmark'};

/** Says which way the lag has gone in about the last minute. A change within its own noise is none. */
function trend({history}, times) {
  const points = Math.min(history.length, 13);
  if (points < 4) return dash;
  const recent = history.slice(-points);
  const change = recent.at(-1) - recent[0];
  const travelled = recent.slice(1).reduce((sum, lag, i) => sum + Math.abs(lag - recent[i]), 0);
  if (recent.at(-1) === 0) return 'Caught up';
  if (2 * Math.abs(change) <= travelled) return 'Steady';
  const speed = figure(1000 * Math.abs(change) / (times.at(-1) - times.at(-points)));
  return change > 0 ? tag(`Rising ${speed}/s`, 'warning') : tag(`Falling ${speed}/s`, 'good');
}

/** Among a few entries, any key has a large share. */
function hottest({buffered, hottest}) {
  return buffered >= 10 ? [percent(Math.min(hottest / buffered, 1)), h('span.note', null, ` of ${count(buffered)}`)] : dash;
}

function consumerName(consumer) {
  return consumer.name ? name(consumer.name) : h('i', null, 'All beyond the 1,000 partitions furthest behind');
}

function partName(part) {
  if (!part.stream) return dash;
  return part.kind === 'group' ? h('a', {href: link('streams', {q: `kafka/topics/${part.stream}/`})}, name(part.stream)) : streamLink(part.stream);
}

function where({kind, streams, parts}) {
  return streams === 1 ? partName(parts[0]) : plural(streams, kind === 'group' || kind === 'subscription' ? 'topic' : 'stream');
}

function detail(consumer, times) {
  const padding = Array(times.length - consumer.history.length).fill(null);
  return h('section.card', {key: 'detail', 'aria-label': 'The chosen consumer'},
    h('div.card-title', null, h('h2', null, consumerName(consumer), ' ', tag(kinds[consumer.kind]))),
    h('div.pair', null,
      chart({title: 'Lag, in offsets', times, format: figure, least: 2, series: [{label: 'Behind', tone: 'first', values: [...padding, ...consumer.history]}]}),
      h('div', null, table([
        {title: consumer.kind === 'group' ? 'Topic' : 'Stream', cell: partName},
        {title: 'At offset', class: 'number', cell: part => part.kind === 'group' ? dash : count(part.offset)},
        {title: 'Lag', class: 'number', cell: part => count(part.lag)},
      ], consumer.parts, part => part.stream),
      consumer.streams > consumer.parts.length && h('p.note.foot', null, `The ${consumer.parts.length} furthest behind, of ${count(consumer.streams)}.`))));
}

function list({q}, found, times, chosen) {
  const notes = [
    'The hottest key is its share of the entries that a consumer in this process has buffered, once those are ten or more.',
    session.overview.shared && 'Kafka groups are those that this process coordinates.',
    found.matching > found.consumers.length && `These are the ${count(found.consumers.length)} furthest behind, of ${count(found.matching)}.`,
    found.total > found.tracked && `Only the ${count(found.tracked)} furthest behind of all ${count(found.total)} are followed.`,
  ];
  return card('Furthest behind first', `Measured at ${clock(times.at(-1))}`, table([
    {title: 'Name', cell: c => [
      h('a', {href: link('consumers', {q, kind: c.kind, name: c.name}), 'aria-current': c === chosen && 'true'}, consumerName(c)), ' ', tag(kinds[c.kind]),
    ]},
    {title: 'Reads', class: 'minor', cell: where},
    {title: 'Lag', class: 'number', cell: c => count(c.lag)},
    {title: 'Over time', class: 'picture minor', cell: c => sparkline(`From ${count(c.history[0])} to ${count(c.lag)}`, times, c.history)},
    {title: 'Trend', cell: c => trend(c, times)},
    {title: 'Hottest key', class: 'number', cell: hottest},
  ], found.consumers, c => `${c.kind} ${c.name}`), h('p.note.foot', {key: 'notes'}, notes.filter(Boolean).join(' ')));
}

export const consumers = {
  tab: 'consumers',
  title: () => 'Consumers',
  async load({q}, last) {
    const found = await get('consumers.json', {q});
    return {...found, first: last?.first ?? found.consumers[0]}; // the chart stays with one consumer while their order changes
  },
  every: () => 2500,
  head: ({q}) => heading('Consumers', search('consumers', 'Search names', q)),
  body(params, found) {
    const problem = found.problem && trouble('Lag could not be measured, so these figures are old.', found.problem.message);
    const times = found.times.map(Date.parse);
    if (times.length === 0) return problem || loading('Measuring');
    if (found.consumers.length === 0) {
      return [problem, h('section.card', null, params.q
        ? empty('No consumer matches', 'No name has ', name(params.q), ' in it.')
        : empty('Nothing consumes this store yet', 'Cursors, holds, Kafka groups and Pulsar subscriptions appear here once they have stored a position.'))];
    }
    const wanted = params.kind ? params : found.first;
    const chosen = found.consumers.find(c => c.kind === wanted.kind && c.name === (wanted.name ?? ''));
    if (!chosen && params.kind) {
      const missing = empty('That consumer is not listed', name(params.name ?? ''), ' has been deleted, or is not among those furthest behind.');
      return [problem, h('section.card', {key: 'missing'}, missing), list(params, found, times, null)];
    }
    const shown = chosen ?? found.consumers[0];
    return [problem, detail(shown, times), list(params, found, times, shown)];
  },
};
