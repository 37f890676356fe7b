// Turns an overview into the page's panels. A button says what it does in its data- attributes.
import {h} from './dom.js';
import {between, bytes, clock, count, destination, hostIn, number} from './words.js';

const maxRows = 100, maxKills = 2;

const button = (style, action, label, {id, what = id, live}) =>
  h(`button${style}`, {'data-do': action, 'data-id': id, 'data-what': what, 'aria-label': `${label} ${what}`, disabled: !live}, label);

const verdict = d => h(`span.badge.${d.dry_run ? 'deny' : d.verdict}`, d.dry_run ? 'dry run' : d.verdict);

const under = (...parts) => h('div.under', parts.filter(Boolean).join(' · '));

const rule = d => d.rule && [h('code', d.rule), d.position && h('span.faint', {title: d.position}, ` at ${d.position.split('/').pop()}`)];

const subject = (d, live) => d.target && live
  ? h('button.link', {'data-do': 'explain', 'data-target': d.target, 'data-source': d.source, 'data-resolves_to': d.address, title: 'Explain this'}, d.subject)
  : h('span.name', d.subject);

const wordsOf = value => value?.constructor === Object || Array.isArray(value) ? Object.values(value).map(wordsOf).join(' ') : String(value).toLowerCase();

const matches = filter => item => [filter, hostIn(filter) ?? filter].some(text => wordsOf(item).includes(text));

// table draws the items that pass the filter. total may be more than the supervisor has sent.
function table({title, note, items = [], total = items.length, columns, empty, row}, {filter}) {
  const found = items.filter(matches(filter)), more = (filter ? found.length : total) - Math.min(found.length, maxRows);
  return [
    h('div.heading', h('h2', title, ' ', h('span.faint', note ?? (total > 0 && number(total)))),
      filter && items.length > 0 && h('button.link.filtered', {'data-do': 'unfilter'}, `${number(found.length)} of ${number(items.length)} match: clear the filter`)),
    found.length === 0 ? h('p.empty', items.length ? `Nothing here matches “${filter}”.` : empty)
      : h('div.scroll', h('table', h('thead', h('tr', columns.map(([label, style = '']) => h(`th${style}`, {scope: 'col'}, label)))),
        h('tbody', found.slice(0, maxRows).map(row)))),
    more > 0 && h('p.faint', `and ${number(more)} more: use the filter`),
    filter && total > items.length && h('p.faint', `Only the newest ${number(items.length)} were searched.`),
  ];
}

export const sessions = (o, ui) => table({
  title: 'Sessions', empty: 'No client has sent anything yet.',
  items: o.sessions?.toSorted((a, b) => (a.state === 'active') - (b.state === 'active')),
  columns: [['Session'], ['State'], ['Flows', '.number'], ['']],
  row: s => h('tr', {'data-key': s.id},
    h('td', h('span.name', s.id), under(s.name !== s.id && s.name, ...s.addresses.filter(a => a !== s.id), s.mac !== s.id && s.mac)),
    h('td', s.state === 'active' && s.monitored && ui.live ? h('span.badge.deny', 'monitored') : s.state === 'active' ? h(`span.badge.${ui.live ? 'allow' : 'gone'}`, ui.live ? 'active' : o.last ? 'ended' : 'unknown')
      : [h('span.badge.kill', o.status.mode === 'serve' ? 'quarantined' : 'killed'), under(s.rule, s.why)],
      s.taints?.map(t => h('div.under', h('span.badge.ask', t.name), ` by ${t.rule} at ${clock(t.time)}`))),
    h('td.number', number(s.flows)),
    h('td.number', s.taints && [button('', 'untaint', 'Untaint', {...ui, id: s.id}), ' '], s.state === 'active' ? button('.danger', 'kill', 'Kill', {...ui, id: s.id})
      : o.status.mode === 'serve' && button('', 'release', 'Release', {...ui, id: s.id}))),
}, ui);

export const flows = (o, ui) => table({
  title: 'Live flows', empty: 'No flow is open.', items: o.flows?.toReversed().map(f => ({...f, to: destination(f)})), total: o.status.flows,
  columns: [['Destination'], ['Rule'], ['Out / in', '.number'], ['Age', '.number.optional'], ['']],
  row: f => h('tr', {'data-key': f.id},
    h('td', h('span.name', f.to), under(f.session, f.name && f.address, f.inbound && `inbound from ${f.source}`)),
    h('td', h('code', f.rule)),
    h('td.number', bytes(f.bytes_out), under(bytes(f.bytes_in))),
    h('td.number.optional', between(f.opened, o.now)),
    h('td.number', button('', 'reset', 'Reset', {...ui, id: f.id, what: `${f.to} of ${f.session}`}))),
}, ui);

const refusal = (d, ui) => [
  h('td', subject(d, ui.live), under(d.session, d.address)),
  h('td', d.verdict === 'kill' && [verdict(d), ' '], h('span', {title: d.reason}, d.why), h('div.under', rule(d), d.detail && ` ${d.detail}`)),
];
const identity = d => [d.session, d.subject, d.verdict, d.rule, d.reason].join(' ');

export const refusals = (o, ui) => [table({
  title: 'Recent refusals', note: '', empty: 'Nothing has been refused.', items: o.refusals, columns: [['Time'], ['What'], ['Why']],
  row: d => h('tr', {'data-key': identity(d)}, h('td.time', clock(d.time), d.count > 1 && under(`× ${number(d.count)}`)), refusal(d, ui)),
}, ui), o.forgotten && h('p.faint', `${count(o.forgotten, 'earlier refusal')} can be found only in the log: `, h('code', `postern audit show --verdict deny ${o.status.audit}`))];

export const top = (o, ui) => table({
  title: 'Top refusals', note: `since ${clock(o.status.started)}`, empty: 'Nothing has been refused.', items: o.top, columns: [['Count'], ['What'], ['Why']],
  row: d => h('tr', {'data-key': identity(d)}, h('td.time', h('b', number(d.count))), refusal(d, ui)),
}, ui);

const ruleText = text => h('div.rule', h('pre', text), h('button', {'data-do': 'copy', 'data-text': text}, 'Copy'));

const asked = p => [p.method, destination(p) + (p.path ?? '')].filter(Boolean).join(' ');

export const approvals = (o, ui) => table({
  title: 'Approvals', items: o.approvals?.toReversed().map(p => ({...p, to: asked(p)})), columns: [['Destination'], ['Rule'], ['']],
  row: p => h('tr', {'data-key': p.id},
    h('td', h('span.name', p.to), under(p.session, `asked at ${clock(p.since)}`, p.id)), h('td', h('code', p.rule)),
    h('td.number', button('', 'withdraw', 'Withdraw', {...ui, id: p.id, what: `${p.to} for ${p.session}`}))),
}, ui);

// Questions and kills ignore the filter, so that a forgotten one hides nothing urgent.
export const pending = (o, ui) => [
  h('div.heading', h('h2', 'Waiting for you ', o.pending && h('span.badge.ask', number(o.status.pending))),
    !o.pending && h('span.faint', 'Nothing is held. Flows that an ask rule matches wait here.')),
  h('div.scroll', (o.pending ?? []).map(p => h('div.question', {'data-key': p.id},
    h('div', h('b.name', asked(p)),
      under(p.session, p.program, p.name && p.address, `rule ${p.rule}`, count(p.count, 'flow'), `refused in ${between(o.now, p.expires)}`),
      h('details', h('summary', 'The rule that would always allow it'), ruleText(p.as_rule))),
    h('div.actions', ['Approve', 'Reject'].map(label =>
      button(label === 'Approve' ? '.primary' : '', label.toLowerCase(), label, {...ui, id: p.id, what: `${asked(p)} for ${p.session}`})))))),
  ui.live && o.approvals?.filter(p => p.id === ui.approved).map(p => h('div.question', {'data-key': 'approved'},
    h('div', 'Approved ', h('b.name', asked(p)), '. To allow it always, add this to the policy:', ruleText(p.as_rule)),
    h('div.actions', h('button', {'data-do': 'done'}, 'Dismiss')))),
];

export const killKey = k => `${k.time} ${k.seq}`;

// fate says whether a gateway still holds the client for this kill. It may not know the clients of the supervisor before it.
function fate(k, o) {
  const client = o.sessions?.find(s => s.id === k.session), latest = o.kills?.find(other => other.session === k.session) ?? k;
  if (o.status.mode !== 'serve' || k.earlier && !client) return null;
  return client?.state === 'quarantined' && killKey(latest) === killKey(k) ? 'quarantined' : 'released';
}

const kill = (k, open, ui) => h(`section.killed${k.fate === 'released' ? '.over' : ''}`, {'data-key': killKey(k)},
  h('div.heading', h('h2', h('span.name', k.session), ` was killed at ${clock(k.time)} `, h('span.faint', `${between(k.time, Date.now())} ago `),
    k.fate && h(`span.badge.${k.fate === 'released' ? 'allow' : 'kill'}`, k.fate)),
    h('button', {'data-do': 'dismiss', 'data-id': killKey(k)}, 'Dismiss')),
  h('div.halves',
    h('dl', term('Target', k.subject !== 'the session' && [subject(k, ui.live), k.address && h('span.faint', ` at ${k.address}`)]),
      term('Why', [k.why, ' ', h('span.faint', `(${k.reason})`), k.detail && under(k.detail)]), term('Rule', rule(k)),
      term('Record', [`${k.seq} of `, h('code', k.audit)])),
    k.before && h('details', {open: open && ''}, h('summary', 'What it did just before'),
      h('table.before', h('tbody', k.before.toReversed().map(d => h('tr', h('td.time', clock(d.time)), h('td.time', verdict(d)),
        h('td', h('span.name', d.subject), d.count > 1 && h('span.faint', ` × ${number(d.count)}`)), h('td.faint', d.rule ?? d.why))))))));

// Older kills are folded away, so that they push no question off the screen.
export function kills(all, o, ui) {
  const list = all.map(k => ({...k, fate: fate(k, o)}));
  return [
    list.slice(0, maxKills).map((k, i) => kill(k, i === 0, ui)),
    list.length > maxKills && h('details', h('summary', count(list.length - maxKills, 'earlier kill')), list.slice(maxKills).map(k => kill(k, false, ui))),
  ];
}

const term = (label, value) => value && [h('dt', label), h('dd', value)];

function weighed(label, list = []) {
  const most = 20;
  return term(label, list.length > 0 && [
    list.slice(0, most).map(r => h('div', `${r.verdict} `, rule(r), `, by ${r.entry}: ${r.why}`)), list.length > most && `and ${list.length - most} more`]);
}

export const answer = a => [
  h('p', verdict(a), ' ', h('b.name', a.target), a.session && [' for ', h('span.name', a.session)]),
  h('dl', term('Why', [a.why, ' ', h('span.faint', `(${a.reason})`)]), term('Rule', rule(a)),
    term('TLS', a.inspected !== undefined && (a.inspected ? 'inspected' : 'not inspected')), term('Secrets', a.secrets?.join(', ')),
    term('Taints', a.taints?.join(', ')),
    weighed('Matches', a.matches), weighed('Near', a.near_misses), term('To allow', a.remedy && h('div.lines', a.remedy)), term('Note', a.note)),
];
