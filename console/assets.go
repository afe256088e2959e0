package console

import (
	"bytes"
	"cmp"
	"embed"
	"net/http"
	"path"
	"time"
)

//go:embed assets
var assets embed.FS

// serveAsset states each type itself. Package mime takes them from the machine, where scripts can be plain text, which a browser will not run.
func serveAsset(w http.ResponseWriter, r *http.Request, name string) {
	name = cmp.Or(name, "index.html")
	content, err := assets.ReadFile("assets/" + name)
	if err != nil {
		http.NotFound(w, r)
		return
	}
	w.Header().Set("Content-Type", map[string]string{
		".html": "text/html; charset=utf-8",
		".css":  "text/css; charset=utf-8",
		".js":   "text/javascript; charset=utf-8",
		".svg":  "image/svg+xml",
	}[path.Ext(name)])
	http.ServeContent(w, r, name, time.Time{}, bytes.NewReader(content))
}
