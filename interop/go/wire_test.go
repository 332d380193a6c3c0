package interop

import (
	"encoding/binary"
	"encoding/json"
	"io"
	"net"
	"strconv"
	"time"

	"github.com/apache/rocketmq-client-go/v2/primitive"
)

// Single requests, for what this client has no public call for.

const (
	queryConsumerOffsetCode = 14
	createTopicCode         = 17
)

type header struct {
	Code      int               `json:"code"`
	Language  string            `json:"language"`
	Remark    string            `json:"remark,omitempty"`
	ExtFields map[string]string `json:"extFields"`
}

// call sends one request to the broker, expects success and returns the reply's fields.
func (f *fixture) call(code int, fields map[string]string) map[string]string {
	f.t.Helper()
	connection, err := net.Dial("tcp", f.node.brokerAddress())
	must(f.t, err)
	defer connection.Close()
	must(f.t, connection.SetDeadline(time.Now().Add(deadline)))

	request, err := json.Marshal(header{Code: code, Language: "GO", ExtFields: fields})
	must(f.t, err)
	frame := binary.BigEndian.AppendUint32(nil, uint32(4+len(request)))
	frame = binary.BigEndian.AppendUint32(frame, uint32(len(request)))
	_, err = connection.Write(append(frame, request...))
	must(f.t, err)

	var lengths struct{ Frame, Header uint32 }
	must(f.t, binary.Read(connection, binary.BigEndian, &lengths))
	var reply header
	must(f.t, json.NewDecoder(io.LimitReader(connection, int64(lengths.Header))).Decode(&reply))
	equal(f.t, "response code, with the remark "+reply.Remark, reply.Code, 0)
	return reply.ExtFields
}

func (f *fixture) storedOffset(queue *primitive.MessageQueue) int {
	fields := f.call(queryConsumerOffsetCode,
		map[string]string{"consumerGroup": f.group, "topic": queue.Topic, "queueId": strconv.Itoa(queue.QueueId)})
	offset, err := strconv.Atoi(fields["offset"])
	must(f.t, err)
	return offset
}
