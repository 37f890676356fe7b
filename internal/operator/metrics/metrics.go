// Package metrics serves a supervisor's figures to Prometheus, with its health.
// It must never make a label of anything that a client can choose.
package metrics

import (
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"runtime"
	runtimemetrics "runtime/metrics"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"postern/internal/audit"
	"postern/internal/operator/control"
	"postern/internal/reason"
)

// Metrics is safe for concurrent use.
type Metrics struct {
	decisions, bytes, events *prometheus.CounterVec
	server                   http.Server
}

// New makes the counters.
func New() *Metrics {
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return prometheus.NewCounterVec(prometheus.CounterOpts{Namespace: "postern", Name: name, Help: help}, labels)
	}
	m := &Metrics{
		decisions: counter("decisions_total", "Decisions on lookups, flows and requests.", "kind", "verdict", "reason"),
		bytes:     counter("flow_bytes_total", "Bytes of the flows that have closed.", "direction"),
		events:    counter("events_total", "Sessions begun, ended and released, policies loaded, and rules restored.", "kind", "reason"),
	}
	// Prometheus sees no increase in a series that begins at 1, so what is alerted on begins at 0.
	m.events.WithLabelValues(string(audit.Policy), "rules_restored")
	m.events.WithLabelValues(string(audit.Policy), "alert_failed")
	return m
}

// Observe counts an entry of the audit log.
func (m *Metrics) Observe(e audit.Entry) {
	switch {
	case e.Verdict == "":
		m.events.WithLabelValues(string(e.Kind), e.Reason).Inc()
	case e.Reason == string(reason.Closed):
		m.bytes.WithLabelValues("out").Add(float64(e.BytesOut))
		m.bytes.WithLabelValues("in").Add(float64(e.BytesIn))
	default:
		m.decisions.WithLabelValues(string(e.Kind), e.Verdict, e.Reason).Add(float64(max(1, e.Count)))
	}
}

// Serve answers on the listener until Close.
func (m *Metrics) Serve(listener net.Listener, status func() control.Status) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(m.decisions, m.bytes, m.events, gauges(status),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{Namespace: "postern"}))
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4}))
	routes.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		status() // a supervisor that is stuck does not get past this
		fmt.Fprintln(w, "ok")
	})
	routes.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if problem := status().Problem; problem != "" {
			http.Error(w, problem, http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ready")
	})
	m.server.Handler, m.server.ReadTimeout, m.server.WriteTimeout = routes, 10*time.Second, 10*time.Second
	m.server.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)
	go func() { _ = m.server.Serve(listener) }()
}

// Close stops the server.
func (m *Metrics) Close() { _ = m.server.Close() }

func gauges(status func() control.Status) prometheus.CollectorFunc {
	return func(into chan<- prometheus.Metric) {
		s := status()
		is := map[bool]int{true: 1}
		heap := []runtimemetrics.Sample{{Name: "/gc/heap/live:bytes"}}
		runtimemetrics.Read(heap)
		for _, g := range []struct {
			name, help string
			value      int
		}{
			{"sessions", "Clients that are known.", s.Sessions},
			{"sessions_quarantined", "Clients that a kill has cut off.", s.Quarantined},
			{"flows", "Live flows.", s.Flows},
			{"pending", "Destinations for which flows wait for an operator.", s.Pending},
			{"policy_rules", "Rules of the policy in force.", s.Rules},
			{"policy_stale", "1 if the last reload failed.", is[s.ReloadError != ""]},
			{"monitor", "1 if any client is only monitored.", is[s.Monitor || s.Monitored != nil]},
			{"degraded", "1 if the shared state cannot be reached.", is[s.Degraded != ""]},
			{"goroutines", "Goroutines of the supervisor.", runtime.NumGoroutine()},
			{"heap_bytes", "Memory that was in use at the last collection.", int(heap[0].Value.Uint64())},
			{"ready", "1 unless the audit log or the kernel's rules have failed.", is[s.Problem == ""]},
		} {
			into <- prometheus.MustNewConstMetric(prometheus.NewDesc("postern_"+g.name, g.help, nil, nil), prometheus.GaugeValue, float64(g.value))
		}
	}
}
