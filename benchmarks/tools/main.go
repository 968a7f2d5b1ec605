// Peers and instruments for the benchmarks, from Go's standard library alone.
package main

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// webhook ADDRESS CERTIFICATES PREFIX rewrites every container and records it, as kuik does.
func webhook(address, certificates, prefix string) {
	type object = map[string]any
	http.HandleFunc("/", func(writer http.ResponseWriter, request *http.Request) {
		var review struct {
			Request struct {
				UID    string
				Object struct {
					Spec struct {
						Containers []struct{ Name, Image string }
					}
				}
			}
		}
		json.NewDecoder(request.Body).Decode(&review)
		patch, records := []object{}, object{}
		for index, each := range review.Request.Object.Spec.Containers {
			image := prefix + each.Image
			patch = append(patch, object{"op": "replace", "path": fmt.Sprintf("/spec/containers/%d/image", index), "value": image})
			records[each.Name] = object{"by": "ImageAlternative/alt", "origin": each.Image, "rewrittenTo": image, "policy": "Always"}
		}
		annotations := object{"kuik.enix.io/rewrites": string(must(json.Marshal(records)))}
		patch = append(patch, object{"op": "add", "path": "/metadata/annotations", "value": annotations})
		response := object{"uid": review.Request.UID, "allowed": true, "patchType": "JSONPatch", "patch": must(json.Marshal(patch))}
		writer.Header().Set("Content-Type", "application/json")
		json.NewEncoder(writer).Encode(object{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
	})
	log.Fatal(http.ListenAndServeTLS(address, certificates+"/tls.crt", certificates+"/tls.key", nil))
}

// load reads a job as JSON, sends its requests in turn until Count, and prints the times. Every answer must hold Expect.
func load() {
	var job struct {
		Requests          []struct{ Method, URL, Body string }
		CA, Token, Expect string
		Count, Clients    int
	}
	must(0, json.NewDecoder(os.Stdin).Decode(&job))
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(job.CA))
	client := http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, MaxIdleConnsPerHost: job.Clients}}
	latencies := make([]float64, job.Count)
	var next atomic.Int64
	var clients sync.WaitGroup
	started := time.Now()
	for range job.Clients {
		clients.Go(func() {
			for number := int(next.Add(1)) - 1; number < job.Count; number = int(next.Add(1)) - 1 {
				each, sent := job.Requests[number%len(job.Requests)], time.Now()
				request := must(http.NewRequest(each.Method, each.URL, bytes.NewReader([]byte(each.Body))))
				request.Header.Set("Content-Type", "application/json")
				if job.Token != "" {
					request.Header.Set("Authorization", "Bearer "+job.Token)
				}
				response := must(client.Do(request))
				var body []byte
				if job.Expect == "" && response.StatusCode < 300 {
					must(io.Copy(io.Discard, response.Body))
				} else {
					body = must(io.ReadAll(response.Body))
				}
				response.Body.Close()
				if response.StatusCode >= 300 || !bytes.Contains(body, []byte(job.Expect)) {
					log.Fatalf("unexpected answer %d: %s", response.StatusCode, body)
				}
				latencies[number] = time.Since(sent).Seconds()
			}
		})
	}
	clients.Wait()
	json.NewEncoder(os.Stdout).Encode(map[string]any{"rate": float64(job.Count) / time.Since(started).Seconds(), "latencies": latencies})
}

// relay ADDRESS TARGET MILLISECONDS adds that round-trip time, to connecting too, and prints a line per connection.
func relay(address, target string, roundTrip time.Duration) {
	type packet struct {
		data []byte
		due  time.Time
	}
	forward := func(from, to net.Conn) {
		packets := make(chan packet, 1024)
		go func() {
			defer to.Close()
			for each := range packets {
				time.Sleep(time.Until(each.due))
				to.Write(each.data)
			}
		}()
		defer close(packets)
		buffer := make([]byte, 65536)
		for {
			count, err := from.Read(buffer)
			if err != nil {
				return
			}
			packets <- packet{bytes.Clone(buffer[:count]), time.Now().Add(roundTrip / 2)}
		}
	}
	listener := must(net.Listen("tcp", address))
	for {
		near := must(listener.Accept())
		fmt.Println("connection")
		go func() {
			time.Sleep(roundTrip)
			far := must(net.Dial("tcp", target))
			go forward(far, near)
			forward(near, far)
		}()
	}
}

func main() {
	switch arguments := os.Args[2:]; os.Args[1] {
	case "webhook":
		webhook(arguments[0], arguments[1], arguments[2])
	case "load":
		load()
	case "relay":
		relay(arguments[0], arguments[1], time.Duration(must(strconv.Atoi(arguments[2])))*time.Millisecond)
	}
}
