// Keeps the page up to date, and carries out what the operator asks for.
import {h, show} from './dom.js';
import * as panels from './panels.js';
import {plot} from './plot.js';
import {between, clock, count} from './words.js';

const $ = id => document.getElementById(id);
// stillness is how long the rows stay where they are after the pointer has moved over one with a button.
const interval = 1000, patience = 10000, stillness = 5000;
const ui = {filter: '', span: 0, live: false, approved: null};
const dismissed = new Set(JSON.parse(sessionStorage.dismissed ?? '[]'));
// view is the console's last answer, and trouble why there has been none since.
let view = {}, trouble = null, timer, toastTimer, asked = 0, stillUntil = 0;
// question is what Explain was last asked, and is asked again at each refresh.
let question = null;

async function call(name, body) {
  const response = await fetch(`api/${name}`, {
    method: body ? 'POST' : 'GET', body: JSON.stringify(body), signal: AbortSignal.timeout(patience),
    headers: {Authorization: `Bearer ${encodeURIComponent(sessionStorage.token ?? '')}`},
  });
  if (!response.ok) throw Object.assign(new Error((await response.text()).trim()), {status: response.status});
  return response.json();
}

async function refresh() {
  clearTimeout(timer);
  const turn = ++asked, [fresh, error] = await call('view').then(v => [v, null], e => [view, e]);
  if (turn !== asked) return;
  [view, trouble] = [fresh, error];
  if (trouble?.status !== 401) timer = setTimeout(refresh, interval);
  draw();
  if (question) await answer(question);
}

// condition gives the style and word for the header, and what the operator should know of it.
function condition(o) {
  const frozen = o ? ` This is how things stood at ${clock(o.now)}.` : '';
  if (trouble?.status === 401) return ['gone', 'locked'];
  if (trouble?.name === 'TimeoutError') return ['kill', 'no answer', `The supervisor or the console has stopped answering.${frozen}`];
  if (trouble) return ['gone', 'offline', `The console cannot be reached. Start postern console again, and open its new link.${frozen}`];
  if (!o) return ['gone', 'waiting'];
  if (o.last) return ['gone', 'ended', `The supervisor has ended.${frozen} The page goes on when another starts at ${view.socket}.`];
  if (view.absent) return ['kill', 'gone', `The supervisor has gone without a word.${frozen} The page goes on when another starts at ${view.socket}.`];
  if (o.status.problem) return ['kill', 'not ready', `The supervisor is not ready: ${o.status.problem}`];
  return ['allow', 'live'];
}

function draw() {
  const locked = trouble?.status === 401, o = locked ? null : view.overview, [style, word, news] = condition(o);
  ui.live = Boolean(o) && !trouble && !view.absent && !o.last;
  const watched = o?.status.monitor ? 'every client' : o?.status.monitored?.join(', ');
  $('login').hidden = !locked;
  $('board').hidden = $('filter').hidden = !o;
  $('board').classList.toggle('stale', !ui.live);
  const still = ui.live && Date.now() < stillUntil;
  show('state', h(`span.badge.${still ? 'ask' : style}`, {title: still && 'The rows keep still while you point at them.'}, still ? 'paused' : word));
  const kills = o ? [...o.kills ?? [], ...(view.earlier_kills ?? []).map(k => ({...k, earlier: true}))].filter(k => !dismissed.has(panels.killKey(k))) : [];
  document.title = [kills.length && `${kills.length} killed`, ui.live && o.status.pending && `${o.status.pending} waiting`, watched && 'monitoring', word !== 'live' && word, 'postern'].filter(Boolean).join(' · ');
  if (still) return;
  show('notices', news && h('p.notice', news),
    watched && h('p.notice.loud', h('b', 'Monitoring, not enforcing. '), `Whatever lacks only a rule is let through for ${watched}.`),
    o?.status.degraded && h('p.notice.loud', h('b', 'Degraded. '), `This node enforces only what it knows: ${o.status.degraded}`),
    o?.status.reload_error && h('p.notice', `The last reload failed, so the old policy is in force: ${o.status.reload_error}`));
  show('waiting', word === 'waiting' && h('section.lone', h('h2', 'Waiting for a supervisor'),
    h('p', 'Start one, and it appears here:'), h('pre', `postern run --control ${view.socket} -- COMMAND`), h('p.faint', view.absent)));
  show('summary', o && [[o.status.mode, ...o.status.interfaces ?? []].join(' '), count(o.status.rules, 'rule'), `up ${between(o.status.started, o.now)}`].join(' · '));
  if (!o) return;
  show('kills', panels.kills(kills, o, ui));
  show('plot', plot(o, ui.span));
  for (const id of ['pending', 'approvals', 'sessions', 'flows', 'refusals', 'top']) show(id, panels[id](o, ui));
  show('files', `Policy ${o.status.policy_files.join(', ') || 'from flags'}, loaded ${clock(o.status.policy_loaded)} · Log ${o.status.audit}`);
  $('pending').classList.toggle('held', Boolean(o.pending));
  $('approvals').hidden = !ui.live || !o.approvals;
  $('explain').elements.source.hidden = o.status.mode !== 'serve';
}

function toast(text, style = '') {
  show('toast', h(`p${style}`, text));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => show('toast'), style ? 12000 : 4000);
}

// confirmed names what was clicked, since rows move as clients come and go.
function confirmed(verb, what, consequence) {
  show('question', `${verb} `, h('span.name', what), '?');
  show('consequence', consequence);
  show('yes', verb);
  $('yes').className = ['Kill', 'Reset', 'Reject', 'Withdraw'].includes(verb) ? 'primary danger' : 'primary';
  $('confirm').returnValue = '';
  $('confirm').showModal();
  return new Promise(resolve => $('confirm').addEventListener('close', () => resolve($('confirm').returnValue === 'yes'), {once: true}));
}

async function steer(command, id, done) {
  await call(command, {id});
  toast(done);
}

async function answer(asking) {
  const content = !ui.live ? h('p.faint', 'No supervisor is there to answer.') : await call('explain', asking).then(panels.answer, error => h('p.failure', error.message));
  if (asking === question && Date.now() >= stillUntil) show('answer', content);
}

const explain = () => answer(question = Object.fromEntries(new FormData($('explain'))));

function setFilter(text) {
  ui.filter = text.trim().toLowerCase();
  draw();
}

const actions = {
  async approve({id, what}) {
    if (!await confirmed('Approve', what, 'The held flows go on, and so do later ones of this session to the same destination.')) return;
    await steer('approve', id, `Approved ${what}`);
    ui.approved = id;
  },
  async reject({id, what}) {
    if (await confirmed('Reject', what, 'The held flows are refused. If the client tries again, you are asked again.')) await steer('reject', id, `Rejected ${what}`);
  },
  async withdraw({id, what}) {
    if (await confirmed('Withdraw', what, 'The flows that rest on this approval are cut, and the next one waits for you again.')) await steer('withdraw', id, `Withdrew ${what}`);
  },
  async untaint({id}) {
    if (await confirmed('Untaint', id, 'It can again send to all that its taints had shut, with whatever it has read.')) await steer('untaint', id, `Untainted ${id}`);
  },
  async kill({id}) {
    const consequence = view.overview.status.mode === 'serve' ? 'Its flows are cut, and it is quarantined until you release it.' : 'Its flows are cut, and its processes are ended. This cannot be undone.';
    if (await confirmed('Kill', id, consequence)) await steer('kill', id, `Killed ${id}`);
  },
  async release({id}) {
    if (await confirmed('Release', id, 'It can again reach all that the policy allows.')) await steer('release', id, `Released ${id}`);
  },
  async reset({id, what}) {
    if (await confirmed('Reset', what, 'This one flow is cut. The client may open another.')) await steer('kill', id, `Reset ${what}`);
  },
  explain(clicked) {
    for (const name of ['target', 'source', 'resolves_to']) $('explain').elements[name].value = clicked[name] ?? '';
    $('explain').elements.target.focus();
    return explain();
  },
  async copy({text}) {
    await navigator.clipboard.writeText(text);
    toast('Copied the rule');
  },
  dismiss({id}) { sessionStorage.dismissed = JSON.stringify([...dismissed.add(id)].slice(-100)); },
  done() { ui.approved = null; },
  unfilter() { setFilter($('filter').value = ''); },
  span({span}) { ui.span = Number(span); },
};

document.addEventListener('click', async event => {
  const data = event.target.closest('[data-do]')?.dataset;
  if (!data) return;
  stillUntil = 0;
  try {
    await actions[data.do]({...data});
  } catch (error) {
    toast(error.message, '.failure');
  }
  draw();
  refresh();
});

document.addEventListener('pointermove', event => {
  const wasStill = stillUntil > 0;
  stillUntil = event.target.closest?.(':is(tr, .question, .heading):has([data-id])') ? Date.now() + stillness : 0;
  if (wasStill !== stillUntil > 0) draw();
});

// Keys only move the focus, so that typing into the wrong window decides nothing.
document.addEventListener('keydown', event => {
  const target = {'/': $('filter'), e: $('explain').elements.target, w: $('pending'), s: $('sessions'), f: $('flows'), r: $('refusals')}[event.key];
  stillUntil = 0;
  if (event.key === 'Escape' && !$('confirm').open) {
    if (!$('explain').contains(event.target)) actions.unfilter();
    event.target.blur();
  } else if (!event.target.matches('input') && target && !event.ctrlKey && !event.metaKey && !event.altKey && !$('confirm').open) {
    event.preventDefault();
    target.focus();
  }
});

$('filter').addEventListener('input', () => setFilter($('filter').value));

$('explain').addEventListener('submit', event => {
  event.preventDefault();
  explain();
});

$('login').addEventListener('submit', async event => {
  event.preventDefault();
  sessionStorage.token = $('login').elements.link.value.split('token=').pop().trim();
  $('login').reset();
  await refresh();
  if (trouble?.status === 401) toast('That is not the token of this console.', '.failure');
});

// The token leaves the address bar, so that no bookmark or shared screen has it.
function enter() {
  const token = new URLSearchParams(location.hash.slice(1)).get('token');
  if (token) {
    sessionStorage.token = token;
    history.replaceState(null, '', location.pathname);
  }
  refresh();
}
addEventListener('hashchange', enter);
document.addEventListener('visibilitychange', () => document.hidden || refresh());
enter();
