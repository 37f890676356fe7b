// Draws verdicts over time as stacked bars.
import {h} from './dom.js';
import {clock, number} from './words.js';

const verdicts = {allow: 'allowed', ask: 'held', deny: 'refused', kill: 'killed'};
const spans = ['5 min', '1 h', '24 h'];
const height = 100, width = 10;

const words = bar => Object.entries(verdicts).map(([verdict, word]) => `${number(bar[verdict] ?? 0)} ${word}`);

// ceiling is a round number no less than n.
function ceiling(n) {
  const unit = 10 ** Math.floor(Math.log10(n));
  return unit * [1, 2, 3, 4, 6, 8, 10].find(factor => unit * factor >= n);
}

function column(bar, i, most, time) {
  let y = height;
  return h('g', h('title', `${clock(time)}: ${words(bar).join(', ')}`),
    h('rect.hover', {x: i * width, width, height}),
    bar.kill && h('rect.kill', {x: i * width + 4.25, y: -4, width: 1.5, height: height + 4}),
    ['allow', 'ask', 'deny'].filter(verdict => bar[verdict]).map(verdict => {
      const tall = Math.max(2, height * bar[verdict] / most); // one refusal shows among thousands of requests
      return h(`rect.${verdict}`, {x: i * width + 1, y: y -= tall, width: width - 2, height: tall});
    }),
    bar.kill && h('rect.kill', {x: i * width + 1, y: -8, width: width - 2, height: 6}));
}

export function plot(overview, span) {
  const {start, step_s, bars} = overview.plots[span], at = i => +new Date(start) + i * step_s * 1000;
  const totals = Object.fromEntries(Object.keys(verdicts).map(verdict => [verdict, bars.reduce((sum, bar) => sum + (bar[verdict] ?? 0), 0)]));
  const most = ceiling(Math.max(4, ...bars.map(({allow = 0, ask = 0, deny = 0}) => allow + ask + deny)));
  return [
    h('div.heading', h('h2', 'Verdicts ', h('span.faint', `per ${step_s < 60 ? `${step_s} s` : `${step_s / 60} min`}`)),
      h('div.switch', spans.map((label, i) => h('button', {'data-do': 'span', 'data-span': i, 'aria-pressed': String(i === span)}, label)))),
    h('div.chart',
      h('div.scale.faint', h('span', number(most)), h('span', '0')),
      h('svg', {viewBox: `0 0 ${bars.length * width} ${height}`, preserveAspectRatio: 'none', role: 'img', 'aria-label': words(totals).join(', ')},
        bars.map((bar, i) => column(bar, i, most, at(i)))),
      Object.values(totals).every(n => n === 0) && h('p.empty', `No decisions in the last ${spans[span]}.`),
      h('div.axis.faint', h('span', clock(at(0))), h('span', clock(at(bars.length / 2))), h('span', clock(overview.now)))),
    h('div.legend', words(totals).map((text, i) => h(`span.${Object.keys(verdicts)[i]}`, text))),
  ];
}
