package docs

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/go-chi/chi/v5"
	"github.com/labstack/echo/v5"

	"github.com/weir/weir/engine"
	"github.com/weir/weir/weirhttp"
)

// tenantOf stands for whatever authentication has put in the request's context.
func tenantOf(*http.Request) string { return "acme" }

func booksEngine() *engine.Engine {
	e, err := engine.New(&engine.Policy{DefaultPlan: "p", Plans: map[string][]engine.Rule{"p": {
		{Name: "pages", Limit: "sliding-window 100/h", Weighted: true, Routes: []string{"GET /api/books/{id}"}},
	}}})
	if err != nil {
		log.Fatal(err)
	}
	return e
}

func readBook(r *http.Request, id string) {
	fmt.Println("book", id, "by", r.Pattern, weirhttp.ReportCost(r.Context(), 100))
}

func askForBooks(router http.Handler) {
	for _, path := range []string{"/api/books/1", "/api/books/2"} {
		w := httptest.NewRecorder()
		router.ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
		fmt.Println(w.Code, w.Header().Get("RateLimit-Policy"))
	}
}

func Example_chi() {
	e := booksEngine()
	getBook := func(_ http.ResponseWriter, r *http.Request) { readBook(r, chi.URLParam(r, "id")) }

	quota := weirhttp.Quota(e, func(r *http.Request) engine.Request {
		return engine.Request{Tenant: tenantOf(r), Route: r.Pattern, Cost: 1}
	})
	router := chi.NewRouter()
	router.Route("/api", func(api chi.Router) {
		api.With(quota).Get("/books/{id}", getBook)
	})

	askForBooks(router)
	// Output:
	// book 1 by /api/books/{id} true
	// 200 "pages";q=100;w=3600
	// 429 "pages";q=100;w=3600
}

// Middleware added by Use runs before chi has the whole pattern, and so must go by the path.
func Example_chiUse() {
	router := chi.NewRouter()
	router.Route("/api", func(api chi.Router) {
		api.Use(weirhttp.Quota(booksEngine(), func(r *http.Request) engine.Request {
			fmt.Println(r.Pattern)
			return engine.Request{Tenant: tenantOf(r), Route: r.URL.Path, Cost: 1}
		}))
		api.Get("/books/{id}", func(_ http.ResponseWriter, r *http.Request) { readBook(r, chi.URLParam(r, "id")) })
	})
	askForBooks(router)
	// Output:
	// /api/*
	// book 1 by /api/books/{id} true
	// 200 "pages";q=100;w=3600
	// /api/*
	// 429 "pages";q=100;w=3600
}

func Example_echo() {
	e := booksEngine()
	getBook := func(c *echo.Context) error {
		readBook(c.Request(), c.Param("id"))
		return c.NoContent(http.StatusOK)
	}

	quota := weirhttp.Quota(e, func(r *http.Request) engine.Request {
		return engine.Request{Tenant: tenantOf(r), Route: r.Pattern, Cost: 1}
	})
	router := echo.New()
	router.Use(echo.WrapMiddleware(quota))
	router.GET("/api/books/:id", getBook)

	askForBooks(router)
	// Output:
	// book 1 by /api/books/:id true
	// 200 "pages";q=100;w=3600
	// 429 "pages";q=100;w=3600
}
