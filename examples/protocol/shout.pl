#!/usr/bin/perl
use strict;
use warnings;
use JSON::PP;

sub send_message {
    my ($connection, $verb, $fields, $body) = @_;
    $body //= '';
    print $connection "$verb ", length $body, ' ', encode_json($fields), "\n", $body;
    $connection->flush;
}

sub receive_message {
    my ($connection) = @_;
    defined(my $line = <$connection>) or return;
    my ($verb, $size, $fields) = split ' ', $line, 3;
    read($connection, my $body, $size) == $size or return;
    return ($verb, decode_json($fields || '{}'), $body);
}

sub shout {
    my ($connection, $task, $payload) = @_;
    die "there is nothing to shout\n" if $payload eq '';
    send_message($connection, 'log', {}, "attempt $task->{attempt}\n");
    return uc($payload) . '!';
}

my %handlers = (shout => \&shout);

sub serve {
    my ($connection) = @_;
    send_message($connection, 'ready', {worker => 0 + $$});
    while (my (undef, $task, $payload) = receive_message($connection)) {
        my $result = eval { $handlers{$task->{handler}}->($connection, $task, $payload) };
        send_message($connection, defined $result ? 'done' : 'fail', {}, $result // $@);
    }
}

accept(my $control, STDIN) or die "only taskd can start this program\n";
receive_message($control);
send_message($control, 'hello',
    {protocol => 1, mode => 'forking', handlers => {shout => {timeout => '30s'}}});

$SIG{CHLD} = 'IGNORE';
while (accept(my $connection, STDIN)) {
    next if fork // die "cannot fork: $!\n";
    $SIG{CHLD} = 'DEFAULT';
    open STDIN, '<', '/dev/null';
    serve($connection);
    exit;
}
