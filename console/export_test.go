package console

import (
	"maps"
	"net/http"
	"slices"
)

const MaxReaders = maxReaders

var ResourceOf = resourceOf

func (c *Console) Routes() []string { return slices.Sorted(maps.Keys(c.routes)) }

func (c *Console) AddRoute(name string, handler http.HandlerFunc) { c.routes[name] = handler }
