package api

import "net/http"

type statsReply struct {
	Plans         []planStats      `json:"plans"`
	Denials       map[string]int64 `json:"denials"`
	UnknownTenant int64            `json:"unknown_tenant"`
	StoreErrors   int64            `json:"store_errors"`
	Local         int64            `json:"local"`
	MostDenied    []tenantStats    `json:"most_denied"`
}

type planStats struct {
	Name    string       `json:"name"`
	Allowed int64        `json:"allowed"`
	Denied  int64        `json:"denied"`
	Limits  []limitStats `json:"limits"`
}

type limitStats struct {
	Name         string `json:"name"`
	Shadow       bool   `json:"shadow"`
	Denied       int64  `json:"denied"`
	ShadowDenied int64  `json:"shadow_denied"`
}

type tenantStats struct {
	tenantID
	Denied int64 `json:"denied"`
}

func (a *API) stats(w http.ResponseWriter, _ *http.Request) {
	s := a.engine.Stats()
	reply := statsReply{
		Plans: []planStats{}, Denials: map[string]int64{}, MostDenied: []tenantStats{},
		UnknownTenant: s.UnknownTenant, StoreErrors: s.StoreErrors, Local: s.Local,
	}
	for reason, n := range s.Denials {
		reply.Denials[reason.String()] = n
	}
	for _, p := range s.Plans {
		limits := make([]limitStats, len(p.Limits))
		for i, l := range p.Limits {
			limits[i] = limitStats(l)
		}
		reply.Plans = append(reply.Plans, planStats{p.Name, p.Allowed, p.Denied, limits})
	}
	for _, t := range s.MostDenied {
		reply.MostDenied = append(reply.MostDenied, tenantStats{identify(t.Tenant), t.Denied})
	}
	sendJSON(w, reply)
}
