# Calls, hashes, patterns and sorting. The argument is the number of rounds.
use strict;
use warnings;

sub fibonacci {
    my ($n) = @_;
    return $n < 2 ? $n : fibonacci($n - 1) + fibonacci($n - 2);
}

my $total = 0;
for my $round (1 .. $ARGV[0]) {
    my %counts;
    $counts{ 'k' . ($_ * 7919 + $round) % 5003 }++ for 1 .. 20000;
    my $text = join ' ', sort { $b cmp $a } keys %counts;
    $total++ while $text =~ /k\d*1\b/g;
    $total += fibonacci(20);
}
print "$total\n";
