// The first screen: what is wrong, where on the path of an append, and since when.

import {link} from './api.js';
import {chart} from './charts.js';
import {h} from './dom.js';
import {byteRate, clock, count, dash, duration, figure, latency, percent, plural, rate, visible, words} from './format.js';
import {bar, card, name, streamLink, tag, tile} from './parts.js';
import {healthOf, session} from './session.js';

const stages = {
  admit: {title: 'Admit', place: 'admission', job: 'Room in the buffer', unit: 'appends'},
  wal: {title: 'WAL', place: 'the WAL', job: 'Make the group durable', unit: 'groups'},
  commit: {title: 'Head commit', place: 'the head commit', job: 'The commit point', unit: 'groups'},
  materialize: {title: 'Materialize', place: 'materialization', job: 'Rewrite into objects', unit: 'tasks'},
  collect: {title: 'Collect', place: 'collection', job: 'Retention and GC', unit: 'passes'},
};

function titleOf(finding) {
  const text = words(finding.bottleneck).replace(/\b(wal|gc)\b/, word => word.toUpperCase());
  return text[0].toUpperCase() + text.slice(1);
}

function windowOf(activity) {
  return duration(1e9 * Math.ceil(activity.window_ns / 1e9));
}

function verdict(store) {
  const {health, findings, activity, incomplete} = store;
  if (healthOf(store) === 'unsure') {
    return h('section.verdict', {key: 'verdict', class: incomplete ? 'warning' : 'notice'},
      h('h1', null, incomplete ? 'The catalog could not be surveyed' : 'The catalog is being surveyed'),
      h('p', null, 'This process has met no trouble, but damage or a backlog would not show yet.'),
      incomplete && h('p', null, h('strong', null, 'Why: '), visible(incomplete)));
  }
  if (health === 'healthy') {
    const slowest = activity.stages.find(s => s.stage === activity.slowest);
    return h('section.verdict.good', {key: 'verdict'},
      h('h1', null, 'Nothing is holding this store back'),
      h('p', null, slowest
        ? `An append takes ${latency(activity.appends.p50_ns)}, and ${percent(slowest.share)} of that time goes to ${stages[slowest.stage].place}.`
        : `This process has had no append in the last ${windowOf(activity)}.`));
  }
  const [first] = findings;
  if (!first) return h('section.verdict.critical', {key: 'verdict'}, h('h1', null, 'The store is closed'), h('p', null, 'Its program has closed it, and may be stopping.'));
  return h('section.verdict', {key: 'verdict', class: first.severity},
    h('h1', null, titleOf(first), first.stage && activity.limiting && `: progress is limited at ${stages[activity.limiting].place}`),
    h('p', null, subjectsOf(first), visible(first.evidence)),
    h('p.advice', null, h('strong', null, 'What to do: '), first.advice));
}

function stageBox(stage, {findings, activity}) {
  const about = stages[stage.stage];
  const limiting = stage.stage === activity.limiting;
  const slowest = stage.stage === activity.slowest;
  const tone = limiting && findings.find(f => f.stage)?.severity;
  const awaited = ['admit', 'wal', 'commit'].includes(stage.stage);
  const took = ns => ns > 0 || (stage.per_second > 0 && !stage.fused) ? latency(ns) : dash;
  const [often, period] = awaited ? [stage.per_second, 's'] : [60 * stage.per_second, 'min'];
  return h('li.stage', {'data-stage': stage.stage, class: limiting ? `limiting ${tone}` : slowest && 'slowest'},
    h('div.stage-title', null, h('h3', null, about.title), limiting ? tag('Limiting', `solid ${tone}`) : slowest && tag('Most time', 'accent')),
    h('p.note', null, about.job),
    h('p.stage-rate', null, h('span.value', null, figure(often)), ` ${about.unit}/${period}`,
      stage.failed_per_second > 0 && [' ', tag(`${percent(stage.failed_per_second / stage.per_second)} failed`, 'critical')]),
    h('dl.latency', null,
      h('div', null, h('dt', null, 'p50'), h('dd', null, took(stage.p50_ns))),
      h('div', null, h('dt', null, 'p99'), h('dd', null, took(stage.p99_ns)))),
    h('div.stage-foot', null, stageFoot(stage, awaited)));
}

function stageFoot(stage, awaited) {
  if (stage.fused) return h('p.note', null, 'In the same flush as the WAL');
  if (!awaited) return h('p.note', null, stage.bytes_per_second > 0 && byteRate(stage.bytes_per_second));
  if (stage.per_second === 0 && stage.share === 0) return h('p.note', null, 'Idle');
  const label = `${percent(stage.share)} of an append's time`;
  return [bar(label, [['first', stage.share], ['rest', 1 - stage.share]]), h('p.note', {'aria-hidden': 'true'}, label)];
}

function pipeline(store) {
  const boxes = store.activity.stages.map(stage => stageBox(stage, store));
  return card('The path of an append', store.shared && 'This process alone',
    h('div.pipeline', null,
      h('div.awaited', null, h('p.bracket', null, `An append waits for these · last ${windowOf(store.activity)}`), h('ol', null, boxes.slice(0, 3))),
      h('div.later', null, h('p.bracket', null, 'In the background'), h('ol', {start: 4}, boxes.slice(3)))));
}

function outcomes({activity: {outcomes, appends, reads}, shared}) {
  const label = text => [text, shared && h('span.note', null, ' · this process')];
  const took = flow => flow.per_second > 0 ? `p50\u00a0${latency(flow.p50_ns)} · p99\u00a0${latency(flow.p99_ns)}` : 'None lately';
  return h('dl.tiles', {key: 'outcomes', 'aria-label': 'Outcomes of appends, and reads'},
    tile(label('Committed'), rate(outcomes.committed), took(appends)),
    tile(label('Not committed'), rate(outcomes.not_committed), 'Refused, and not stored', outcomes.not_committed > 0 && 'warning'),
    tile(label('May have committed'), rate(outcomes.may_have_committed), 'Their callers must settle them', outcomes.may_have_committed > 0 && 'critical'),
    tile(label('Reads'), rate(reads.per_second), took(reads)));
}

function subjectsOf(finding) {
  const subjects = [
    finding.stream && ['stream ', streamLink(finding.stream)],
    finding.hold && ['hold or cursor ', name(finding.hold)],
    finding.root && h('a', {href: link('storage', {root: finding.root})}, finding.root),
    finding.provider && name([finding.provider, finding.operation].filter(Boolean).join(' ')),
  ].filter(Boolean);
  return subjects.length > 0 && h('span.subjects', null, subjects.map((subject, i) => [i > 0 && ', ', subject]), ': ');
}

function findingList({findings, omitted, surveyed, incomplete, shared}) {
  const note = [
    surveyed ? `The catalog was surveyed at ${clock(surveyed)}` : 'The catalog is being surveyed',
    shared && 'findings about calls and appends are this process\'s alone',
  ].filter(Boolean).join('; ');
  return card('Findings', note,
    incomplete && h('p.trouble', {key: 'incomplete'}, `The survey did not reach its end: ${visible(incomplete)}`),
    findings.length === 0 ? h('p.note', null, surveyed && !incomplete ? 'There are none.' : 'There are none so far.') : h('ul.findings', null, findings.map((f, i) => h('li', null,
      h('div.finding-title', null, tag(f.severity, f.severity), h('h3', null, titleOf(f)), f.stage && h('span.note', null, `at ${stages[f.stage].place}`)),
      h('p', null, subjectsOf(f), visible(f.evidence)),
      f.advice !== findings[i + 1]?.advice && h('p.note', null, f.advice)))),
    omitted > 0 && h('p.note', null, `${plural(omitted, 'more finding')} of the same kinds.`));
}

function charts(history, shared) {
  const times = history.map(point => Date.parse(point.time));
  const line = (label, tone, of) => ({label, tone, values: history.map(of)});
  const share = i => point => point.shares.some(Boolean) ? point.shares[i] : null;
  return card('History', `Up to 20 minutes${shared ? ', of this process alone' : ''}`, h('div.charts', null,
    chart({title: 'Appends a second', times, format: n => n >= 1e6 ? `${figure(n / 1e6)} M` : n >= 100 ? count(n) : figure(n), series: [
      line('Committed', 'first', p => p.outcomes.committed),
      line('Not committed', 'warning', p => p.outcomes.not_committed),
      line('May have', 'critical', p => p.outcomes.may_have_committed),
    ]}),
    chart({title: 'Time of an append', times, format: latency, least: 1e5, series: [
      line('p50', 'first', p => p.appends.p50_ns || null),
      line('p99', 'second', p => p.appends.p99_ns || null),
    ]}),
    chart({title: 'Bytes a second', times, format: byteRate, least: 1024, base: 1024, series: [
      line('Appended', 'first', p => p.appends.bytes_per_second),
      line('Read', 'second', p => p.reads.bytes_per_second),
    ]}),
    chart({title: 'Where an append\'s time goes', times, format: percent, series: [
      line('Admit', 'third', share(0)), line('WAL', 'first', share(1)), line('Head commit', 'second', share(2)),
    ]})));
}

export const overview = {
  tab: 'overview',
  title: () => 'Overview',
  load: async () => session,
  every: () => 0,
  head: () => null,
  body(_, {overview: store, history}) {
    const [findings, past] = [findingList(store), charts(history, store.shared)];
    return [verdict(store), pipeline(store), outcomes(store), store.health === 'healthy' ? [past, findings] : [findings, past]];
  },
};
