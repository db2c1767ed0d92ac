package weirgin_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/weir/weir"
	"github.com/weir/weir/contrib/weirgin"
	"github.com/weir/weir/engine"
	"github.com/weir/weir/weirhttp"
)

func ExampleLimit() {
	l, err := weir.New[string](weir.TokenBucket(1, time.Hour, 1))
	if err != nil {
		log.Fatal(err)
	}
	clientIP := weirhttp.ClientIP()
	router := gin.New()
	router.Use(weirgin.Limit(l, func(c *gin.Context) string { return clientIP(c.Request) }))
	router.GET("/", func(*gin.Context) { fmt.Println("handled") })

	for range 2 {
		w := httptest.NewRecorder()
		router.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		fmt.Println(w.Code)
	}
	// Output:
	// handled
	// 200
	// 429
}

func ExampleQuota() {
	e, err := engine.New(&engine.Policy{DefaultPlan: "p", Plans: map[string][]engine.Rule{"p": {
		{Name: "tokens", Limit: "sliding-window 1000/h", Weighted: true, Routes: []string{"/chat/{id}"}},
	}}})
	if err != nil {
		log.Fatal(err)
	}
	authenticate := gin.BasicAuth(gin.Accounts{"acme": "secret"})

	router := gin.New()
	router.Use(authenticate, weirgin.Quota(e, func(c *gin.Context) engine.Request {
		return engine.Request{Tenant: c.GetString(gin.AuthUserKey), Route: c.FullPath(), Cost: 1}
	}))
	router.POST("/chat/:id", func(c *gin.Context) {
		weirhttp.ReportCost(c.Request.Context(), 1000)
	})

	for range 2 {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/chat/7", nil)
		r.SetBasicAuth("acme", "secret")
		router.ServeHTTP(w, r)
		fmt.Println(w.Code)
	}
	// Output:
	// 200
	// 429
}
