package kafkasource

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/kafkaconn"
)

// listEvery is how many intervals pass between two looks for new, grown or replaced topics.
const listEvery = 3

// A topic is one incarnation of a Kafka topic.
type topic struct {
	name, stream string
	id           [16]byte
	partitions   int32
	// hasID is false on a broker older than topic ids. id then stands for the cluster alone.
	hasID bool
}

// producer names a partition. Neither the source's name nor its group is in it, so both can change.
func (t topic) producer(partition int32) string {
	return fmt.Sprintf("kafka:%.128s:%x:%d", t.name, t.id, partition)
}

type partitionID struct {
	topic string
	index int32
}

// A source is one entry of the settings. It keeps a reader going for the topics that exist.
type source struct {
	*Sources
	name, group string
	settings    config.KafkaSource
	pattern     *regexp.Regexp // nil if topics are only listed
	connection  []kgo.Opt
	registry    *registry // nil without one
	logger      *slog.Logger

	client *kgo.Client // for all but fetches and membership
	admin  *kadm.Client
	// ownLogs holds the ids that are known to be of this gateway's logs.
	ownLogs sync.Map

	reading           context.Context // ends before the source does
	stopReading, stop context.CancelFunc
	done              chan struct{}

	mu       sync.Mutex // guards the rest
	topics   map[string]topic
	missing  map[string]error // listed topics that Kafka does not give
	trouble  *trouble         // with the whole source
	reader   *reader
	progress progress
	logged   map[string]string // the last trouble logged, by subject
}

func newSource(ctx context.Context, all *Sources, name string, settings config.KafkaSource) (s *source, err error) {
	s = &source{
		Sources: all, name: name, group: settings.GroupOf(name), settings: settings,
		logger: all.options.Logger.With("kafka_source", name), done: make(chan struct{}), logged: map[string]string{},
	}
	if s.connection, err = kafkaconn.Options(ctx, settings.KafkaConnection); err != nil {
		return nil, err
	}
	s.connection = slices.Clip(append(s.connection, kgo.MetadataMinAge(min(settings.Interval, time.Second))))
	if settings.Pattern != "" {
		if s.pattern, err = config.WholeName(settings.Pattern); err != nil {
			return nil, fmt.Errorf("pattern: %w", err)
		}
	}
	if settings.Registry != nil {
		if s.registry, err = newRegistry(*settings.Registry, settings.Interval); err != nil {
			return nil, fmt.Errorf("registry.%w", err)
		}
	}
	return s, kgo.ValidateOpts(s.connection...)
}

func (s *source) start(ctx context.Context) {
	ctx, s.stop = context.WithCancel(ctx)
	s.reading, s.stopReading = context.WithCancel(ctx)
	go func() {
		defer close(s.done)
		for {
			err := s.run(ctx)
			if s.reading.Err() != nil {
				return
			}
			if err != nil {
				s.setTrouble(err)
				sleep(ctx, s.settings.Interval)
			}
		}
	}()
}

func (s *source) close() {
	s.stop()
	<-s.done
}

// run reads the topics as they are now. It returns nil once they have changed or ctx has ended.
func (s *source) run(ctx context.Context) (err error) {
	if s.client, err = kgo.NewClient(s.connection...); err != nil {
		return err
	}
	defer s.client.Close()
	s.admin = kadm.NewClient(s.client)
	topics, err := s.listTopics(ctx)
	if err != nil {
		return err
	}
	if len(topics) == 0 {
		return troubled("make the topic, or correct topics and pattern; it goes on by itself", "Kafka has none of the source's topics")
	}
	// A gateway that must not read does not join, since it would take partitions from the one that may.
	if err := s.survey(ctx, topics); err != nil {
		return err
	}
	r, err := s.startReader(ctx, topics)
	if err != nil {
		return err
	}
	defer r.close(context.WithoutCancel(ctx))
	s.setTrouble(nil)

	for round := 1; sleep(ctx, s.settings.Interval); round++ {
		if round%listEvery == 0 && s.reading.Err() == nil {
			if now, err := s.listTopics(ctx); err == nil && !maps.Equal(now, topics) {
				s.logger.Info("the topics have changed", "topics", len(now))
				return nil
			}
		}
		r.publish(ctx)
		err := s.survey(ctx, topics)
		if errors.As(err, new(*trouble)) {
			return err
		} else if err == nil {
			err = r.groupError()
		}
		if s.reading.Err() == nil {
			s.setTrouble(err)
		}
	}
	return nil
}

func (s *source) listTopics(ctx context.Context) (map[string]topic, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	asked := s.settings.Topics
	if s.pattern != nil {
		asked = nil // all
	}
	metadata, err := s.admin.Metadata(ctx, asked...)
	if err != nil {
		return nil, fmt.Errorf("Kafka cannot be reached: %w", err) //nolint:staticcheck // It is a name.
	}
	topics, missing := map[string]topic{}, map[string]error{}
	for _, name := range s.settings.Topics {
		if d, ok := metadata.Topics[name]; !ok {
			missing[name] = errors.New("it does not exist")
		} else if d.Err != nil {
			missing[name] = d.Err
		}
	}
	for name, d := range metadata.Topics {
		if d.Err != nil || !slices.Contains(s.settings.Topics, name) && !s.matches(d) {
			continue
		}
		t := topic{name: name, stream: s.settings.StreamOf(name), id: d.ID, partitions: int32(len(d.Partitions)), hasID: d.ID != kadm.TopicID{}}
		if !t.hasID {
			sum := sha256.Sum256([]byte(metadata.Cluster + "/" + name))
			t.id = [16]byte(sum[:])
		}
		topics[name] = t
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.topics, s.missing = topics, missing
	return topics, nil
}

func (s *source) matches(d kadm.TopicDetail) bool {
	reserved := d.IsInternal || s.options.Reserved != nil && s.options.Reserved(d.Topic)
	return s.pattern != nil && !reserved && s.pattern.MatchString(d.Topic)
}

func (s *source) setTrouble(err error) {
	t := troubleOf(err)
	s.mu.Lock()
	s.trouble = t
	s.mu.Unlock()
	s.report("the source", t)
}

// report logs a subject's trouble when it begins, changes its remedy, or ends.
func (s *source) report(subject string, t *trouble) {
	remedy := ""
	s.mu.Lock()
	was := s.logged[subject]
	if delete(s.logged, subject); t != nil {
		remedy, s.logged[subject] = t.remedy, t.remedy
	}
	s.mu.Unlock()
	switch {
	case remedy == was:
	case t == nil:
		s.logger.Info(subject + " is being read again")
	default:
		s.logger.Warn(subject+" is paused", "cause", t.cause, "remedy", t.remedy)
	}
}
