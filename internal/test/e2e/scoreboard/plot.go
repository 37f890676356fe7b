package main

import (
	"fmt"
	"math"
)

// plot draws each figure's margin over its target, on a scale that doubles at each line.
func plot(scores []score) (svg []byte) {
	const width, top, step, atTarget, doubling = 820, 48, 22, 360, 80
	x := func(margin float64) float64 { return atTarget + doubling*min(max(math.Log2(margin), -1.5), 3) }
	bottom := top + step*len(scores)
	svg = fmt.Appendf(svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13" fill="#222">
<rect width="100%%" height="100%%" fill="#fff"/>
<text x="12" y="20" font-weight="bold">Each figure against its target: further right is better. Whiskers span the rounds.</text>
`, width, bottom+8)
	for i, label := range []string{"half", "target", "2×", "4×", "8× or more"} {
		at := atTarget + doubling*(i-1)
		svg = fmt.Appendf(svg, `<path d="M%d %dV%d" stroke="#ccc"/><text x="%[1]d" y="%[4]d" text-anchor="middle" fill="#555">%s</text>`+"\n", at, top, bottom, top-6, label)
	}
	for i, s := range scores {
		y, colour := top+step*i+step/2, "#2a7ab0"
		if s.margin(s.value) < 1 {
			colour = "#d1602c"
		}
		svg = fmt.Appendf(svg, `<path d="M%d %dH%.1f" stroke="%s" stroke-width="14"/><path d="M%.1f %[2]dH%.1[6]f" stroke="#222" stroke-width="2"/>`,
			atTarget, y, x(s.margin(s.value)), colour, x(s.margin(s.low)), x(s.margin(s.high)))
		svg = fmt.Appendf(svg, `<text x="12" y="%d">%s</text><text x="%d" y="%[1]d">%[4]s</text>`+"\n", y+4, s.work, atTarget+3*doubling+16, s.figure())
	}
	return append(svg, "</svg>\n"...)
}
