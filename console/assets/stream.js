// One stream.

import {get, link} from './api.js';
import {chart} from './charts.js';
import {h} from './dom.js';
import {byteRate, bytes, clock, count, dash, duration, figure, plural, rate} from './format.js';
import {button, card, heading, name, streamName, tile} from './parts.js';
import {placement} from './placement.js';
import {limited, showsEntries} from './session.js';
import {ratesOf, spaceOf} from './streams.js';

const maxPoints = 600;

function settings(s) {
  const limits = [s.retain_ns > 0 && duration(s.retain_ns), s.retain_bytes > 0 && bytes(s.retain_bytes)].filter(Boolean);
  const rows = {
    'Name': name(s.name),
    'ID': h('code', null, s.id),
    'Profile': s.profile,
    'Retention': limits.join(' or ') || 'Keeps everything',
    'Compaction': s.compaction ? `By key, done up to offset ${count(s.compacted_end)}` : 'Off',
    'Key index': s.index_keys ? `On, stored up to offset ${count(s.indexed)}` : 'Off',
    'Appends': s.sealed ? 'Sealed: it takes no more' : 'Open',
    'Writer': `Epoch ${count(s.epoch)}, term ${count(s.term)}`,
    'Ever appended': bytes(s.appended_bytes),
  };
  return card('Settings', null, h('dl.settings', null, Object.entries(rows).map(([label, value]) => [h('dt', null, label), h('dd', null, value)])));
}

function tiles(s) {
  const rates = s.points.at(-1);
  const roots = s.space && `${plural(s.space.objects.count, 'object')} and ${plural(s.space.ledgers.count, 'ledger')}`;
  return h('dl.tiles', {key: 'tiles'},
    tile('Offsets kept', count(s.end - s.compacted_start), `The next is ${count(s.end)}`),
    tile('Appending', rates ? rate(rates.offsets) : dash, rates ? byteRate(rates.bytes) : 'Measuring'),
    tile('Live', spaceOf(s.space, 'live_bytes'), roots ? `In ${roots}` : 'Not counted yet'),
    tile('Dead beside it', spaceOf(s.space, 'dead_bytes'), roots && s.counted ? `In the same objects and ledgers, at ${clock(s.counted)}` : 'Not counted yet'));
}

export const stream = {
  tab: 'streams',
  title: params => params.stream ?? 'Stream',
  async load(params, last) {
    const s = await get('stream.json', {stream: params.stream});
    const rates = ratesOf(s, s.time, last, last?.time);
    return {...s, points: rates ? [...last.points.slice(1 - maxPoints), {...rates, time: Date.parse(s.time)}] : []};
  },
  every: (_, s) => s.points.length === 0 ? 700 : 2000,
  head: ({stream = ''}) => heading([h('a.crumb', {href: link('streams')}, 'Streams'), ' / ', streamName(stream)],
    showsEntries() && h('div.buttons', null,
      button('Browse entries', link('entries', {stream})),
      button('Live tail', link('entries', {stream, tail: 1})))),
  body: (_, s) => [
    tiles(s),
    card('Where its offsets are', s.more_places ? `The first ${count(s.places.length)} cursors and holds` : null,
      s.end === 0 && h('p.note', {key: 'empty'}, 'Nothing has been appended yet.'),
      placement(s, s.places),
      s.places.length === 0 && h('p.note', {key: 'no places'}, 'It has no cursors or holds.',
        s.name.startsWith('kafka/') && !limited() && [' Kafka\'s groups are under ', h('a', {href: link('consumers')}, 'Consumers'), '.'])),
    h('div.pair', {key: 'pair'},
      card('Rate', 'By every process, since this screen was opened', chart({
        title: 'Offsets a second', times: s.points.map(p => p.time), format: figure,
        series: [{label: 'Appended', tone: 'first', values: s.points.map(p => p.offsets)}],
      })),
      settings(s)),
  ],
};
