//go:build linux && kubernetes

package kubernetes

import "encoding/json"

// These types hold the fields of Kubernetes objects that the tests read.

type metadata struct {
	Name, Namespace, DeletionTimestamp string
	Labels                             map[string]string
}

type pod struct {
	Metadata metadata
	Spec     struct {
		Containers      []container
		Volumes         []volume
		SecurityContext struct{ RunAsUser, RunAsGroup int }
		DNSPolicy       string
		DNSConfig       struct{ Nameservers []string }
	}
}

type container struct {
	Command, Args []string
	Env           []struct{ Name, Value string }
	Ports         []struct {
		Name, Protocol string
		ContainerPort  int
	}
	VolumeMounts                  []struct{ Name, MountPath string }
	ReadinessProbe, LivenessProbe probe
}

type probe struct {
	HTTPGet struct{ Path, Port string }
}

type volume struct {
	Name      string
	ConfigMap *struct{ Name string }
	Secret    *struct{ SecretName string }
	EmptyDir  *struct{}
}

type configMap struct {
	Metadata metadata
	Data     map[string]string
}

type secret struct {
	Metadata metadata
	Data     map[string][]byte
}

type deployment struct {
	Metadata struct{ Generation int }
	Status   deploymentStatus
	Spec     struct{ Replicas int }
}

type deploymentStatus struct{ ObservedGeneration, Replicas, UpdatedReplicas, ReadyReplicas int }

type disruptionBudget struct {
	Status struct{ CurrentHealthy, DisruptionsAllowed int }
}

type port struct {
	Protocol string
	Port     int
}

type endpointSlice struct {
	Ports []port
}

type networkPolicy struct {
	Spec json.RawMessage
}
